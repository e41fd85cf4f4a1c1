#pragma once

#include <deque>
#include <memory>

#include "weft/comm/check/rank_monitor.h"
#include "weft/comm/nccl/nccl_api.h"
#include "weft/kernels/device.h"

namespace weft::internal {

// Owns all NCCL communicators of one rank. They are non-blocking and share one stream, which keeps
// their calls in one order. weft does all the waiting itself, and any failure aborts them all.
class NcclRank {
 public:
  NcclRank(RankMonitor& monitor, int rank) : monitor_(monitor), rank_(rank) {}
  NcclRank(const NcclRank&) = delete;
  // Aborts what Close has not closed.
  ~NcclRank() { AbortAll(); }

  // Collective: each of `ranks` must call it. Every group must have the same `api` and `device`.
  std::unique_ptr<Communicator> MakeGroup(const NcclApi& api, std::span<const int> ranks,
                                          Device& device);
  // The rank's device calls this repeatedly while the host waits for it.
  void Poll(double seconds_waited);
  // Waits for all calls, and ends the communicators.
  void Close();

  // The rest is for NcclCommunicator.
  const NcclApi& api() const { return *api_; }
  RankMonitor& monitor() const { return monitor_; }
  // Runs `issue`, which makes NCCL calls and returns their first error, inside one NCCL group that
  // follows the kernels issued so far. Returns an event that follows the calls.
  Event Enqueue(NcclComm comm, const CollectiveCall& call,
                absl::FunctionRef<NcclResult(CudaStream)> issue);
  // Waits for the work of a CallMatcher.
  void AwaitMatch(Work& match);

 private:
  struct Enqueued {
    Event done;
    CollectiveCall call;
  };

  // Fails the launch if `result` is an error.
  void Check(NcclResult result, NcclComm comm, std::string_view what);
  // Waits until `comm` is no longer in progress, before which it must not be used.
  void AwaitReady(NcclComm comm, absl::FunctionRef<std::string()> what);
  // Aborts the communicators if `wait` throws, since their kernels might never end.
  void AbortIfFails(absl::FunctionRef<void()> wait);
  void AwaitAllBut(size_t calls);
  void ForgetFinished();
  void AbortAll();

  RankMonitor& monitor_;
  int rank_;
  const NcclApi* api_ = nullptr;
  Device* device_ = nullptr;
  // NCCL may write a handle later, so the handles must not move.
  std::deque<NcclComm> comms_;
  std::deque<Enqueued> enqueued_;
};

}  // namespace weft::internal
