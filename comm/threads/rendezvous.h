#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "weft/comm/threads/group_member.h"

namespace weft::internal {

// The rendezvous of a group of threads for one collective. Each member registers its tensors here.
// Once all have done so, the members that are waiting copy the data straight between those tensors.
// They also do the work of members that have started the call and gone on computing.
//
// A group reuses a ring of these objects, so a collective allocates nothing and takes no lock.
class Rendezvous {
 public:
  using Ring = std::vector<std::unique_ptr<Rendezvous>>;

  // Returns the group's first rendezvous.
  static Rendezvous* StartRing(int members, Ring& ring);

  // Returns the group's next rendezvous. `blocking` promises that the member calls Finish right
  // away.
  Rendezvous* Join(const GroupMember& member, const Collective& collective,
                   const CollectiveCall& call, bool blocking);
  // Waits until the data has moved, and releases the member's tensors.
  void Finish(const GroupMember& member);
  // Leaves without waiting. The tensors stay, since the others may still use them.
  void Abandon() { users_.fetch_sub(1, std::memory_order_release); }

  const CollectiveCall& call(int index) const { return slots_[index].call; }

 private:
  enum class Phase : uint8_t { kGathering, kShared, kDone };
  // Holds a tensor that is not empty, and its place in the call's list. Where a group has more
  // members than a tensor has rows, most shards are empty, and keeping them would take time
  // quadratic in the number of members.
  struct Shard {
    int place;
    Tensor tensor;
  };
  struct alignas(kCacheLine) Slot {
    // An all-reduce uses `operands_`, and `receives` if it is not in place.
    std::vector<Shard> sends, receives;
    Event ready;
    bool works_alone = false;  // This member came last and takes all of the work.
    std::atomic<bool> share_taken = false;

    // Other members read these only to explain a failure.
    // This is the call's sequence number.
    alignas(kCacheLine) std::atomic<int64_t> joined = 0;
    CollectiveCall call;
  };

  Rendezvous(int members, Ring& ring);

  static void KeepShards(std::span<const Tensor> tensors, std::vector<Shard>& shards);
  // Returns the tensor that member `from` sends at `place`, which must not be empty.
  const Tensor& Sent(int from, int place) const;

  void LinkNext();
  void Open(const GroupMember& member, bool blocking);
  void DoShares(const GroupMember& member);
  void DoEverything(const GroupMember& member);
  void Close(const GroupMember& member);
  Awaited Describe(const GroupMember& member) const;

  // These do one of `shares` equal parts of the work.
  void MoveData(const GroupMember& member, int share, int shares);
  void AllReduce(const GroupMember& member, int share, int shares);
  void Deliver(const GroupMember& member, int first, int end);
  const Tensor& Result(int index) const;

  Ring& ring_;
  std::vector<Slot> slots_;
  std::vector<Tensor> operands_;  // An all-reduce has one for each member.

  // Everything that the members synchronize on lies in one cache line.
  alignas(kCacheLine) std::atomic<uint64_t> balance_ = 0;
  std::atomic<int> arrivals_ = 0, shares_done_ = 0, users_ = 0;
  int shares_ = 0;
  std::atomic<Phase> phase_ = Phase::kGathering;
  std::atomic<bool> linked_ = false;
  Rendezvous* next_ = this;
  Event done_;
};

}  // namespace weft::internal
