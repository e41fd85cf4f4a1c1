#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "weft/comm/check/audit.h"
#include "weft/comm/check/supervisor.h"
#include "weft/comm/threads/hub.h"

namespace weft::internal {

// Compares the calls that thread ranks give to NCCL. Whoever adds a call that differs fails the
// launch.
class SharedAudit {
 public:
  explicit SharedAudit(Hub& hub) : hub_(hub) {}

  std::unique_ptr<CallMatcher> MakeMatcher();

 private:
  class Matcher;
  class Match;

  void Add(const Call& call);
  void Await(const Call& call);

  Hub& hub_;
  std::atomic<int64_t> added_ = 0;
  std::mutex mutex_;
  Audit audit_;
};

}  // namespace weft::internal
