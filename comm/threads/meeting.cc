#include "weft/comm/threads/meeting.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "weft/comm/check/audit.h"
#include "weft/comm/collective_arguments.h"
#include "weft/comm/staging/reduce_parts.h"
#include "weft/comm/staging/tiling.h"

namespace weft::internal {
namespace {

using enum CollectiveKind;

// Below this many bytes for each member, handing out the work costs more than it saves.
constexpr int64_t kLeastSharedBytes = 16 << 10;
// A tile of an all-reduce is copied to the other members while it is still in the cache.
constexpr int64_t kTileBytes = 128 << 10;

// Collects the copies of one launch.
class Copies {
 public:
  explicit Copies(const Member& member) : member_(member) {}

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
    if (!pairs_.empty()) member_.device.kernels().CopyAll(pairs_);
    pairs_.clear();
  }

 private:
  const Member& member_;
  std::vector<CopyPair> pairs_;
};

}  // namespace

Meeting::Meeting(int members, Ring& ring) : ring_(ring), seats_(members), operands_(members) {}

Meeting* Meeting::StartRing(int members, Ring& ring) {
  Meeting* first = ring.emplace_back(new Meeting(members, ring)).get();
  first->users_ = members;
  return first;
}

void Meeting::KeepShards(std::span<const Tensor> tensors, std::vector<Shard>& shards) {
  shards.clear();
  for (int place = 0; place < std::ssize(tensors); ++place) {
    if (tensors[place].elements() > 0) shards.push_back({place, tensors[place]});
  }
}

const Tensor& Meeting::Sent(int from, int place) const {
  return std::ranges::lower_bound(seats_[from].sends, place, {}, &Shard::place)->tensor;
}

Meeting* Meeting::Join(const Member& member, const Collective& collective, const Call& call,
                       bool stays) {
  Seat& seat = seats_[member.index];
  const bool in_place =
      call.kind == kAllReduce && NothingToCopy(collective.sends[0], collective.receives[0]);
  if (call.kind == kAllReduce) {
    operands_[member.index] = collective.sends[0];
  } else {
    KeepShards(collective.sends, seat.sends);
  }
  if (!in_place) {
    KeepShards(collective.receives, seat.receives);
  } else if (!seat.receives.empty()) {
    seat.receives.clear();
  }
  if (!member.synchronous) seat.ready = member.Now();
  seat.call = call;
  seat.joined.store(call.number, std::memory_order_relaxed);

  balance_.fetch_add(call.balance, std::memory_order_relaxed);
  const int earlier = arrivals_.fetch_add(1, std::memory_order_acq_rel);
  if (earlier == 0) LinkNext();
  if (earlier == member.members() - 1) Open(member, stays);
  // The first to arrive is a few instructions from linking, unless it has lost its core.
  for (int tries = 0; !linked_.load(std::memory_order_acquire); ++tries) {
    if (tries > 1000) std::this_thread::yield();
  }
  return next_;
}

// The next in the ring is the oldest meeting. If that is still in use, the ring grows.
void Meeting::LinkNext() {
  const int members = static_cast<int>(seats_.size());
  if (next_->users_.load(std::memory_order_acquire) != 0) {
    Meeting* added = ring_.emplace_back(new Meeting(members, ring_)).get();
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

void Meeting::Open(const Member& member, bool stays) {
  if (balance_.load(std::memory_order_relaxed) != 0) {
    Audit audit;
    for (const Seat& seat : seats_) audit.Add(seat.call);
    member.hub.Fail(audit.Mismatch().value_or("mismatched collectives"));
  }
  Seat& own = seats_[member.index];
  int64_t bytes = own.call.kind == kAllReduce ? operands_[member.index].bytes() : 0;
  if (own.call.kind != kAllReduce) {
    for (const Shard& shard : own.receives) bytes += shard.tensor.bytes();
    for (const Shard& shard : own.sends) bytes += shard.tensor.bytes();
  }
  // A GPU runs one launch for everybody as fast as one for each.
  const bool shared = member.synchronous && bytes >= kLeastSharedBytes;
  if (stays && !shared) {
    own.works_alone = true;
    return;
  }
  shares_ = shared ? member.members() : 1;
  for (int share = 0; share < shares_; ++share) {
    seats_[share].share_taken.store(false, std::memory_order_relaxed);
  }
  phase_ = Phase::kShared;
  for (int rank : member.ranks) member.hub.Wake(rank);
}

void Meeting::Finish(const Member& member) {
  Seat& seat = seats_[member.index];
  if (seat.works_alone) {
    seat.works_alone = false;
    DoEverything(member);
  } else {
    const auto describe = [&] { return Describe(member); };
    member.hub.Await(member.rank(), [&] { return phase_ != Phase::kGathering; }, describe);
    if (phase_ != Phase::kDone) {
      DoShares(member);
      member.hub.Await(member.rank(), [&] { return phase_ == Phase::kDone; }, describe);
    }
    member.After(done_);
  }
  // Each member drops its own tensors, so memory is freed at the same point on every run.
  if (seat.call.kind == kAllReduce) operands_[member.index] = {};
  if (!seat.sends.empty()) seat.sends.clear();
  if (!seat.receives.empty()) seat.receives.clear();
  users_.fetch_sub(1, std::memory_order_release);
}

// A member's own share writes its own memory, so it takes that first.
void Meeting::DoShares(const Member& member) {
  for (int i = 0; i < shares_; ++i) {
    const int share = (member.index + i) % shares_;
    std::atomic<bool>& taken = seats_[share].share_taken;
    if (taken.load(std::memory_order_relaxed) || taken.exchange(true)) continue;
    if (shares_ == 1) return DoEverything(member);
    member.hub.TouchPeers(member.rank(), [&] { MoveData(member, share, shares_); });
    if (shares_done_.fetch_add(1, std::memory_order_acq_rel) + 1 == shares_) return Close(member);
  }
}

void Meeting::DoEverything(const Member& member) {
  member.hub.TouchPeers(member.rank(), [&] {
    if (member.synchronous) return MoveData(member, 0, 1);
    for (const Seat& seat : seats_) member.After(seat.ready);
    MoveData(member, 0, 1);
    done_ = member.Now();
  });
  Close(member);
}

void Meeting::Close(const Member& member) {
  phase_ = Phase::kDone;
  for (int rank : member.ranks) member.hub.Wake(rank);
}

Awaited Meeting::Describe(const Member& member) const {
  const Call& call = seats_[member.index].call;
  Awaited awaited = {format_as(call)};
  for (int i = 0; i < member.members(); ++i) {
    if (seats_[i].joined != call.number) awaited.ranks.push_back(member.ranks[i]);
  }
  return awaited;
}

void Meeting::MoveData(const Member& member, int share, int shares) {
  const CollectiveKind kind = seats_[member.index].call.kind;
  if (kind == kAllReduce) {
    AllReduce(member, share, shares);
  } else if (kind != kBarrier) {
    Deliver(member, share, shares == 1 ? member.members() : share + 1);
  }
}

const Tensor& Meeting::Result(int index) const {
  return seats_[index].receives.empty() ? operands_[index] : seats_[index].receives[0].tensor;
}

// Each element is reduced once and then copied, so all members get the same bits.
void Meeting::AllReduce(const Member& member, int share, int shares) {
  const ReduceOp op = seats_[member.index].call.op;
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
void Meeting::Deliver(const Member& member, int first, int end) {
  const Call& call = seats_[member.index].call;
  Copies copies(member);
  std::vector<Tensor> parts;
  for (int to = first; to < end; ++to) {
    for (const auto& [place, target] : seats_[to].receives) {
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
