#include "weft/comm/threads/shared_collective_checker.h"

namespace weft::internal {

class SharedCollectiveChecker::Match final : public Work::Pending {
 public:
  Match(SharedCollectiveChecker& checker, const CollectiveCall& call)
      : checker_(checker), call_(call) {}
  void Wait() override { checker_.Await(call_); }

 private:
  SharedCollectiveChecker& checker_;
  CollectiveCall call_;
};

class SharedCollectiveChecker::Matcher final : public CallMatcher {
 public:
  explicit Matcher(SharedCollectiveChecker& checker) : checker_(checker) {}
  Work Start(const CollectiveCall& call) override {
    checker_.Add(call);
    return Work(std::make_unique<Match>(checker_, call));
  }

 private:
  SharedCollectiveChecker& checker_;
};

std::unique_ptr<CallMatcher> SharedCollectiveChecker::MakeMatcher() {
  return std::make_unique<Matcher>(*this);
}

void SharedCollectiveChecker::Add(const CollectiveCall& call) {
  std::unique_lock lock(mutex_);
  checker_.Add(call);
  const std::optional<std::string> mismatch = checker_.Mismatch();
  lock.unlock();
  if (mismatch) coordinator_.Fail(*mismatch);
  ++added_;
  for (int rank : call.group->ranks) coordinator_.Wake(rank);
}

void SharedCollectiveChecker::Await(const CollectiveCall& call) {
  // The count of calls keeps a spinning rank off the mutex.
  std::atomic<int64_t> searched = -1;
  const auto matched = [&] {
    const int64_t added = added_;
    if (added == searched) return false;
    const std::lock_guard lock(mutex_);
    if (!checker_.Mismatch() && checker_.Absent(call).empty()) return true;
    searched = added;
    return false;
  };
  coordinator_.Await(call.rank(), matched, [&] {
    const std::lock_guard lock(mutex_);
    return Awaited{format_as(call), checker_.Absent(call)};
  });
}

}  // namespace weft::internal
