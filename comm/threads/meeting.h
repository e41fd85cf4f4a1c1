#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "weft/comm/threads/member.h"

namespace weft::internal {

// One collective of a group of threads. Each member leaves its tensors here. Once all have, the
// members that are waiting move the data straight between those tensors, for the absent ones too.
//
// Meetings form a ring and are reused, so a collective allocates nothing and takes no lock.
class Meeting {
 public:
  using Ring = std::vector<std::unique_ptr<Meeting>>;

  // Returns the group's first meeting.
  static Meeting* StartRing(int members, Ring& ring);

  // Returns the group's next meeting. A member that `stays` calls Finish right away.
  Meeting* Join(const Member& member, const Collective& collective, const Call& call, bool stays);
  // Waits until the data has moved, and lets go of the member's tensors.
  void Finish(const Member& member);
  // Leaves without waiting. The tensors stay, since the others may still use them.
  void Abandon() { users_.fetch_sub(1, std::memory_order_release); }

  const Call& call(int index) const { return seats_[index].call; }

 private:
  enum class Phase : uint8_t { kGathering, kShared, kDone };
  // A tensor that is not empty, and its place in the call's list. Where a group has more members
  // than a tensor has rows, most are empty, and keeping those would cost the square of the members.
  struct Shard {
    int place;
    Tensor tensor;
  };
  struct alignas(kCacheLine) Seat {
    // An all-reduce uses `operands_`, and `receives` if it is not in place.
    std::vector<Shard> sends, receives;
    Event ready;
    bool works_alone = false;  // This member came last and takes all of the work.
    std::atomic<bool> share_taken = false;

    // The others read these only to explain a failure.
    alignas(kCacheLine) std::atomic<int64_t> joined = 0;  // The call's number.
    Call call;
  };

  Meeting(int members, Ring& ring);

  static void KeepShards(std::span<const Tensor> tensors, std::vector<Shard>& shards);
  // The tensor at `place` of what member `from` sends, which must not be empty.
  const Tensor& Sent(int from, int place) const;

  void LinkNext();
  void Open(const Member& member, bool stays);
  void DoShares(const Member& member);
  void DoEverything(const Member& member);
  void Close(const Member& member);
  Awaited Describe(const Member& member) const;

  // Share `share` of `shares` of the work.
  void MoveData(const Member& member, int share, int shares);
  void AllReduce(const Member& member, int share, int shares);
  void Deliver(const Member& member, int first, int end);
  const Tensor& Result(int index) const;

  Ring& ring_;
  std::vector<Seat> seats_;
  std::vector<Tensor> operands_;  // Of an all-reduce, by member.

  // All that members tell each other lies in one cache line.
  alignas(kCacheLine) std::atomic<uint64_t> balance_ = 0;
  std::atomic<int> arrivals_ = 0, shares_done_ = 0, users_ = 0;
  int shares_ = 0;
  std::atomic<Phase> phase_ = Phase::kGathering;
  std::atomic<bool> linked_ = false;
  Meeting* next_ = this;
  Event done_;
};

}  // namespace weft::internal
