#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "weft/comm/check/collective_checker.h"
#include "weft/comm/check/rank_monitor.h"
#include "weft/comm/threads/thread_coordinator.h"

namespace weft::internal {

// Compares the calls that thread ranks give to NCCL. The rank that adds a mismatched call fails the
// launch.
class SharedCollectiveChecker {
 public:
  explicit SharedCollectiveChecker(ThreadCoordinator& coordinator) : coordinator_(coordinator) {}

  std::unique_ptr<CallMatcher> MakeMatcher();

 private:
  class Matcher;
  class Match;

  void Add(const CollectiveCall& call);
  void Await(const CollectiveCall& call);

  ThreadCoordinator& coordinator_;
  std::atomic<int64_t> added_ = 0;
  std::mutex mutex_;
  CollectiveChecker checker_;
};

}  // namespace weft::internal
