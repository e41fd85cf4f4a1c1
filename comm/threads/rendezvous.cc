#include "weft/comm/threads/rendezvous.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "weft/comm/check/collective_checker.h"
#include "weft/comm/collective_arguments.h"
#include "weft/comm/staging/reduce_parts.h"
#include "weft/comm/staging/tiling.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft::internal {
namespace {

using enum CollectiveKind;

// Below this many bytes for each member, handing out the work costs more than it saves.
constexpr int64_t kLeastSharedBytes = 16 << 10;
// A tile of an all-reduce is copied to the other members while it is still in the cache.
constexpr int64_t kTileBytes = 128 << 10;

// Collects copies, so that one kernel launch does them all.
class Copies {
 public:
  explicit Copies(const GroupMember& member) : member_(member) {}

  void Add(const Tensor& from, const Tensor& to) {
    if (NothingToCopy(from, to)) return;
    // A pair would take references to a peer's tensor, which costs as much as a small copy.
    if (member_.synchronous && from.contiguous() && to.contiguous() && from.bytes() <= kTileBytes) {
      std::memcpy(to.data(), from.data(), from.bytes());
    } else {
      pairs_.push_back({from, to});
    }
  }
  void Run() {
    if (!pairs_.empty()) member_.device.Run(kernels::CopyAll{pairs_});
    pairs_.clear();
  }

 private:
  const GroupMember& member_;
  std::vector<kernels::CopyPair> pairs_;
};

}  // namespace

Rendezvous::Rendezvous(int members, Ring& ring)
    : ring_(ring), slots_(members), operands_(members) {}

Rendezvous* Rendezvous::StartRing(int members, Ring& ring) {
  Rendezvous* first = ring.emplace_back(new Rendezvous(members, ring)).get();
  first->users_ = members;
  return first;
}

void Rendezvous::KeepShards(std::span<const Tensor> tensors, std::vector<Shard>& shards) {
  shards.clear();
  for (int place = 0; place < std::ssize(tensors); ++place) {
    if (tensors[place].elements() > 0) shards.push_back({place, tensors[place]});
  }
}

const Tensor& Rendezvous::Sent(int from, int place) const {
  return std::ranges::lower_bound(slots_[from].sends, place, {}, &Shard::place)->tensor;
}

Rendezvous* Rendezvous::Join(const GroupMember& member, const Collective& collective,
                             const CollectiveCall& call, bool blocking) {
  Slot& slot = slots_[member.index];
  const bool in_place =
      call.kind == kAllReduce && NothingToCopy(collective.sends[0], collective.receives[0]);
  if (call.kind == kAllReduce) {
    operands_[member.index] = collective.sends[0];
  } else {
    KeepShards(collective.sends, slot.sends);
  }
  if (!in_place) {
    KeepShards(collective.receives, slot.receives);
  } else if (!slot.receives.empty()) {
    slot.receives.clear();
  }
  if (!member.synchronous) slot.ready = member.Now();
  slot.call = call;
  slot.joined.store(call.number, std::memory_order_relaxed);

  balance_.fetch_add(call.balance, std::memory_order_relaxed);
  const int earlier = arrivals_.fetch_add(1, std::memory_order_acq_rel);
  if (earlier == 0) LinkNext();
  if (earlier == member.members() - 1) Open(member, blocking);
  // The first member to arrive links the next rendezvous within a few instructions, unless it has
  // been preempted.
  for (int tries = 0; !linked_.load(std::memory_order_acquire); ++tries) {
    if (tries > 1000) std::this_thread::yield();
  }
  return next_;
}

// The next rendezvous in the ring is the oldest. If it is still in use, the ring grows.
void Rendezvous::LinkNext() {
  const int members = static_cast<int>(slots_.size());
  if (next_->users_.load(std::memory_order_acquire) != 0) {
    Rendezvous* added = ring_.emplace_back(new Rendezvous(members, ring_)).get();
    added->next_ = std::exchange(next_, added);
  }
  constexpr auto kRelaxed = std::memory_order_relaxed;
  next_->arrivals_.store(0, kRelaxed);
  next_->shares_done_.store(0, kRelaxed);
  next_->users_.store(members, kRelaxed);
  next_->phase_.store(Phase::kGathering, kRelaxed);
  next_->linked_.store(false, kRelaxed);
  linked_.store(true, std::memory_order_release);
}

void Rendezvous::Open(const GroupMember& member, bool blocking) {
  if (balance_.load(std::memory_order_relaxed) != 0) {
    CollectiveChecker checker;
    for (const Slot& slot : slots_) checker.Add(slot.call);
    member.coordinator.Fail(checker.Mismatch().value_or("mismatched collectives"));
  }
  Slot& own = slots_[member.index];
  int64_t bytes = own.call.kind == kAllReduce ? operands_[member.index].bytes() : 0;
  if (own.call.kind != kAllReduce) {
    for (const Shard& shard : own.receives) bytes += shard.tensor.bytes();
    for (const Shard& shard : own.sends) bytes += shard.tensor.bytes();
  }
  // On a GPU, one kernel launch for all members is as fast as one for each.
  const bool shared = member.synchronous && bytes >= kLeastSharedBytes;
  if (blocking && !shared) {
    own.works_alone = true;
    return;
  }
  shares_ = shared ? member.members() : 1;
  for (int share = 0; share < shares_; ++share) {
    slots_[share].share_taken.store(false, std::memory_order_relaxed);
  }
  phase_ = Phase::kShared;
  for (int rank : member.ranks) member.coordinator.Wake(rank);
}

void Rendezvous::Finish(const GroupMember& member) {
  Slot& slot = slots_[member.index];
  if (slot.works_alone) {
    slot.works_alone = false;
    DoEverything(member);
  } else {
    const auto describe = [&] { return Describe(member); };
    member.coordinator.Await(member.rank(), [&] { return phase_ != Phase::kGathering; }, describe);
    if (phase_ != Phase::kDone) {
      DoShares(member);
      member.coordinator.Await(member.rank(), [&] { return phase_ == Phase::kDone; }, describe);
    }
    member.After(done_);
  }
  // Each member drops its own tensors, so memory is freed at the same point on every run.
  if (slot.call.kind == kAllReduce) operands_[member.index] = {};
  if (!slot.sends.empty()) slot.sends.clear();
  if (!slot.receives.empty()) slot.receives.clear();
  users_.fetch_sub(1, std::memory_order_release);
}

// A member takes its own share first, since that share writes its own memory.
void Rendezvous::DoShares(const GroupMember& member) {
  for (int i = 0; i < shares_; ++i) {
    const int share = (member.index + i) % shares_;
    std::atomic<bool>& taken = slots_[share].share_taken;
    if (taken.load(std::memory_order_relaxed) || taken.exchange(true)) continue;
    if (shares_ == 1) return DoEverything(member);
    member.coordinator.AccessPeerMemory(member.rank(), [&] { MoveData(member, share, shares_); });
    if (shares_done_.fetch_add(1, std::memory_order_acq_rel) + 1 == shares_) return Close(member);
  }
}

void Rendezvous::DoEverything(const GroupMember& member) {
  member.coordinator.AccessPeerMemory(member.rank(), [&] {
    if (member.synchronous) return MoveData(member, 0, 1);
    for (const Slot& slot : slots_) member.After(slot.ready);
    MoveData(member, 0, 1);
    done_ = member.Now();
  });
  Close(member);
}

void Rendezvous::Close(const GroupMember& member) {
  phase_ = Phase::kDone;
  for (int rank : member.ranks) member.coordinator.Wake(rank);
}

Awaited Rendezvous::Describe(const GroupMember& member) const {
  const CollectiveCall& call = slots_[member.index].call;
  Awaited awaited = {format_as(call)};
  for (int i = 0; i < member.members(); ++i) {
    if (slots_[i].joined != call.number) awaited.ranks.push_back(member.ranks[i]);
  }
  return awaited;
}

void Rendezvous::MoveData(const GroupMember& member, int share, int shares) {
  const CollectiveKind kind = slots_[member.index].call.kind;
  if (kind == kAllReduce) {
    AllReduce(member, share, shares);
  } else if (kind != kBarrier) {
    Deliver(member, share, shares == 1 ? member.members() : share + 1);
  }
}

const Tensor& Rendezvous::Result(int index) const {
  return slots_[index].receives.empty() ? operands_[index] : slots_[index].receives[0].tensor;
}

// Each element is reduced once and then copied, so all members get the same bits.
void Rendezvous::AllReduce(const GroupMember& member, int share, int shares) {
  const ReduceOp op = slots_[member.index].call.op;
  const Tensor& own = Result(member.index);
  Copies copies(member);
  if (shares == 1) {
    ReduceParts(member.device, op, operands_, own);
    for (int i = 0; i < member.members(); ++i) copies.Add(own, Result(i));
    return copies.Run();
  }
  constexpr int64_t kAlignment = 64;
  const int64_t even_share = (own.elements() / shares / kAlignment + 1) * kAlignment;
  const Tiling tiling(own.shape(), std::min(even_share, kTileBytes / SizeOf(own.dtype())));
  std::vector<Tensor> parts(member.members());
  const int64_t end = tiling.count() * (share + 1) / shares;
  for (int64_t tile = tiling.count() * share / shares; tile < end; ++tile) {
    for (int i = 0; i < member.members(); ++i) parts[i] = tiling.Tile(operands_[i], tile);
    const Tensor reduced = tiling.Tile(own, tile);
    ReduceParts(member.device, op, parts, reduced);
    for (int i = 0; i < member.members(); ++i) {
      if (i != member.index) copies.Add(reduced, tiling.Tile(Result(i), tile));
    }
    copies.Run();
  }
}

// Fills the receives of members [first, end).
void Rendezvous::Deliver(const GroupMember& member, int first, int end) {
  const CollectiveCall& call = slots_[member.index].call;
  Copies copies(member);
  std::vector<Tensor> parts;
  for (int to = first; to < end; ++to) {
    for (const auto& [place, target] : slots_[to].receives) {
      if (call.kind == kBroadcast) {
        copies.Add(Sent(call.root, 0), target);
      } else if (call.kind == kReduceScatter) {
        parts.clear();
        for (int from = 0; from < member.members(); ++from) parts.push_back(Sent(from, to));
        ReduceParts(member.device, call.op, parts, target);
      } else {
        copies.Add(Sent(place, call.kind == kAllGather ? 0 : to), target);
      }
    }
  }
  copies.Run();
}

}  // namespace weft::internal
