#include "weft/comm/threads/thread_communicator.h"

#include <optional>

namespace weft::internal {

// A member's part in one call, from its start to its end.
class ThreadCommunicator::ThreadWork final : public Work::Pending {
 public:
  ThreadWork(ThreadCommunicator& owner, const Collective& collective, bool blocking)
      : owner_(owner) {
    const GroupMember& member = owner.member_;
    const CollectiveCall& call =
        member.coordinator.Record(member.rank(), owner.sequence_, collective);
    if (owner.strict_ != nullptr) place_ = owner.strict_->Enqueue(call);
    if (call.kind == CollectiveKind::kExchange) {
      exchange_ = owner.send_recv_.Start(member, collective, call);
    } else {
      rendezvous_ = owner.next_rendezvous_;
      owner.next_rendezvous_ = rendezvous_->Join(member, collective, call, blocking);
    }
  }
  ~ThreadWork() override {
    if (rendezvous_ != nullptr) rendezvous_->Abandon();
  }

  void Wait() override {
    const GroupMember& member = owner_.member_;
    if (owner_.strict_ != nullptr) owner_.strict_->Await(member.rank(), place_);
    if (exchange_) return SendRecvMatcher::Finish(member, *exchange_);
    rendezvous_->Finish(member);
    rendezvous_ = nullptr;
  }

 private:
  ThreadCommunicator& owner_;
  int64_t place_ = 0;
  Rendezvous* rendezvous_ = nullptr;
  std::optional<SendRecvMatcher::Exchange> exchange_;
};

ThreadCommunicator::ThreadCommunicator(ThreadCoordinator& coordinator, StrictOrder* strict,
                                       ThreadGroup& group, int rank, Device& device)
    : strict_(strict),
      send_recv_(group.send_recv),
      next_rendezvous_(group.first_rendezvous),
      sequence_(group.ranks, device.kind(), rank),
      member_{coordinator, device, group.ranks, sequence_.index,
              device.kind() == DeviceKind::kCpu} {}

Work ThreadCommunicator::Start(const Collective& collective) {
  return Work(std::make_unique<ThreadWork>(*this, collective, false));
}

void ThreadCommunicator::Run(const Collective& collective) {
  // In strict mode a member may have to wait for its earlier calls, so it must not claim all the
  // work.
  ThreadWork(*this, collective, strict_ == nullptr).Wait();
}

void ThreadCommunicator::Abort() {
  member_.coordinator.Abort(AbortHeadline(member_.rank(), ranks()));
}

}  // namespace weft::internal
