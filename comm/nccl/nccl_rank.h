#pragma once

#include <deque>
#include <memory>

#include "weft/comm/check/supervisor.h"
#include "weft/comm/nccl/nccl_api.h"
#include "weft/kernels/device.h"

namespace weft::internal {

// All NCCL communicators of one rank. They are non-blocking and share one stream, which keeps
// their calls in one order. No wait is left to NCCL, and any failure aborts them all.
class NcclRank {
 public:
  NcclRank(Supervisor& supervisor, int rank) : supervisor_(supervisor), rank_(rank) {}
  NcclRank(const NcclRank&) = delete;
  // Aborts what Close has not closed.
  ~NcclRank() { AbortAll(); }

  // Collective among `ranks`. Every group has the same `api` and `device`.
  std::unique_ptr<Communicator> MakeGroup(const NcclApi& api, std::span<const int> ranks,
                                          Device& device);
  // The watchdog of the rank's waits for its device.
  void Poll(double seconds_waited);
  // Waits for all calls, and ends the communicators.
  void Close();

  // For the communicators.
  const NcclApi& api() const { return *api_; }
  Supervisor& supervisor() const { return supervisor_; }
  // Makes the NCCL calls of `issue`, which returns their first error, as one group, after the
  // kernels issued so far. Returns the point after them.
  Event Enqueue(NcclComm comm, const Call& call, absl::FunctionRef<NcclResult(CudaStream)> issue);
  // Waits for the work of a CallMatcher.
  void AwaitMatch(Work& match);

 private:
  struct Enqueued {
    Event done;
    Call call;
  };

  // Fails the launch if `result` is an error.
  void Check(NcclResult result, NcclComm comm, std::string_view what);
  // Waits until `comm` is no longer in progress, before which it must not be used.
  void Settle(NcclComm comm, absl::FunctionRef<std::string()> what);
  // Aborts the communicators if `wait` throws, since their kernels might never end.
  void AbortIfFails(absl::FunctionRef<void()> wait);
  void AwaitAllBut(size_t calls);
  void ForgetFinished();
  void AbortAll();

  Supervisor& supervisor_;
  int rank_;
  const NcclApi* api_ = nullptr;
  Device* device_ = nullptr;
  std::deque<NcclComm> comms_;  // NCCL may write a handle late, so they must not move.
  std::deque<Enqueued> enqueued_;
};

}  // namespace weft::internal
