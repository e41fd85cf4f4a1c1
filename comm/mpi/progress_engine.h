#pragma once

#include <absl/functional/function_ref.h>

#include "weft/comm/mpi/failure_protocol.h"
#include "weft/comm/mpi/pending_collective.h"

namespace weft::internal {

// Runs every wait of one process. While it waits, it advances the collectives that have been
// started, serves the failure protocol and enforces the deadline.
class ProgressEngine {
 public:
  ProgressEngine(const MpiSession& session, FailureProtocol& failures, double timeout_seconds)
      : session_(session), failures_(failures), timeout_seconds_(timeout_seconds) {}

  // Makes every wait advance `pending`, until the work that this returns finishes it.
  Work RunInBackground(std::shared_ptr<PendingCollective> pending, const CollectiveCall& call);
  void DropBackground() { background_.clear(); }

  // These return once the collective is done or `ready()` is true, and throw if the launch fails.
  void Finish(PendingCollective& pending, const CollectiveCall& call);
  void Await(absl::FunctionRef<bool()> ready, absl::FunctionRef<Awaited()> describe) {
    Loop(ready, {.describe = describe});
  }
  // Takes one turn of a wait for a device, as RankMonitor::Poll describes.
  void Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe);

  // Records that something has happened, which shows that the process is not deadlocked.
  void CountProgress() { ++progress_; }
  // Adds the current wait and the messages in flight to `status`.
  void Describe(ProcessStatus& status) const;

 private:
  struct Wait {
    absl::FunctionRef<Awaited()> describe;
    const PendingCollective* pending = nullptr;
    bool for_device = false;
  };
  class MpiWork;
  class WaitScope;

  void Loop(absl::FunctionRef<bool()> ready, const Wait& wait);
  void AdvanceBackground();

  const MpiSession& session_;
  FailureProtocol& failures_;
  const double timeout_seconds_;
  std::vector<std::shared_ptr<PendingCollective>> background_;
  const Wait* wait_ = nullptr;
  int64_t progress_ = 0;
  double last_device_wait_ = 0;
};

}  // namespace weft::internal
