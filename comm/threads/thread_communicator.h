#pragma once

#include "weft/comm/communicator.h"
#include "weft/comm/threads/rendezvous.h"
#include "weft/comm/threads/send_recv_matcher.h"
#include "weft/comm/threads/strict_order.h"

namespace weft::internal {

// The members of a group of threads share this state, which outlives them all.
struct ThreadGroup {
  explicit ThreadGroup(std::span<const int> ranks)
      : ranks(ranks.begin(), ranks.end()),
        first_rendezvous(Rendezvous::StartRing(static_cast<int>(ranks.size()), ring)) {}

  std::vector<int> ranks;
  Rendezvous::Ring ring;
  Rendezvous* first_rendezvous;
  SendRecvMatcher send_recv;
};

// Moves tensors between threads through the memory that they share.
class ThreadCommunicator final : public Communicator {
 public:
  // `strict` is null unless the launch is strict.
  ThreadCommunicator(ThreadCoordinator& coordinator, StrictOrder* strict, ThreadGroup& group,
                     int rank, Device& device);

  std::span<const int> ranks() const override { return member_.ranks; }
  int index() const override { return member_.index; }
  Work Start(const Collective& collective) override;
  void Run(const Collective& collective) override;
  void Abort() override;

 private:
  class ThreadWork;

  StrictOrder* strict_;
  SendRecvMatcher& send_recv_;
  Rendezvous* next_rendezvous_;
  GroupSequence sequence_;
  GroupMember member_;
};

}  // namespace weft::internal
