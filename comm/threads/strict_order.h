#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "weft/comm/threads/thread_coordinator.h"

namespace weft::internal {

// Simulates the order in which GPUs would run the calls of all ranks. Each rank has one queue for
// all its groups, and a call makes progress only while it and its counterparts are at the heads of
// their queues.
class StrictOrder {
 public:
  explicit StrictOrder(ThreadCoordinator& coordinator)
      : coordinator_(coordinator), queues_(coordinator.size()) {}

  // Returns the call's place in its rank's queue.
  int64_t Enqueue(const CollectiveCall& call);
  // Waits until that call has left the queue.
  void Await(int rank, int64_t place);

 private:
  struct Queue {
    // The transfers of an exchange get the number 0 as they are done.
    std::deque<CollectiveCall> calls;
    std::atomic<int64_t> retired = 0;
  };

  // The caller of these must hold the mutex.
  CollectiveCall* Counterpart(const CollectiveCall& call, int member);
  std::vector<int> Absent(const CollectiveCall& call);
  // Advances the call at the head of `rank`'s queue, and lists the ranks whose heads changed.
  void Advance(int rank, std::vector<int>& changed);
  void Retire(int rank, std::vector<int>& changed);

  ThreadCoordinator& coordinator_;
  std::mutex mutex_;
  std::vector<Queue> queues_;
};

}  // namespace weft::internal
