#include "weft/comm/threads/shared_audit.h"

namespace weft::internal {

class SharedAudit::Match final : public Work::Pending {
 public:
  Match(SharedAudit& audit, const Call& call) : audit_(audit), call_(call) {}
  void Wait() override { audit_.Await(call_); }

 private:
  SharedAudit& audit_;
  Call call_;
};

class SharedAudit::Matcher final : public CallMatcher {
 public:
  explicit Matcher(SharedAudit& audit) : audit_(audit) {}
  Work Start(const Call& call) override {
    audit_.Add(call);
    return Work(std::make_unique<Match>(audit_, call));
  }

 private:
  SharedAudit& audit_;
};

std::unique_ptr<CallMatcher> SharedAudit::MakeMatcher() { return std::make_unique<Matcher>(*this); }

void SharedAudit::Add(const Call& call) {
  std::unique_lock lock(mutex_);
  audit_.Add(call);
  const std::optional<std::string> mismatch = audit_.Mismatch();
  lock.unlock();
  if (mismatch) hub_.Fail(*mismatch);
  ++added_;
  for (int rank : call.group->ranks) hub_.Wake(rank);
}

void SharedAudit::Await(const Call& call) {
  // The count of calls keeps a spinning rank off the mutex.
  std::atomic<int64_t> searched = -1;
  const auto matched = [&] {
    const int64_t added = added_;
    if (added == searched) return false;
    const std::lock_guard lock(mutex_);
    if (!audit_.Mismatch() && audit_.Absent(call).empty()) return true;
    searched = added;
    return false;
  };
  hub_.Await(call.rank(), matched, [&] {
    const std::lock_guard lock(mutex_);
    return Awaited{format_as(call), audit_.Absent(call)};
  });
}

}  // namespace weft::internal
