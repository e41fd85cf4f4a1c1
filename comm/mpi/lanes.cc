#include "weft/comm/mpi/lanes.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "weft/comm/staging/reduce_parts.h"
#include "weft/comm/staging/tiling.h"

namespace weft::internal {
namespace {

using Parts = absl::InlinedVector<Tensor, 2>;

int64_t TileElements(const MpiRoute& route, const Tensor& tensor) {
  return std::max<int64_t>(route.tile_bytes / SizeOf(tensor.dtype()), 1);
}

Tiling TilingOf(const MpiRoute& route, const Tensor& tensor) {
  return {tensor.shape(), TileElements(route, tensor)};
}

void SendView(Round& round, const Tensor& view, int member, int tag) {
  if (view.contiguous()) return round.Send(view, member, tag);
  const Tensor packed = round.staging().Outgoing(view);
  round.staging().Pack();
  round.Send(packed, member, tag);
}

void SendToAll(const MpiRoute& route, Round& round, const Tensor& view, int tag) {
  if (!view.contiguous()) {
    const Tensor packed = round.staging().Outgoing(view);
    round.staging().Pack();
    return SendToAll(route, round, packed, tag);
  }
  // Each member starts with another, so that they do not all queue at one.
  for (int i = 1; i < route.members(); ++i)
    round.Send(view, (route.index + i) % route.members(), tag);
}

// Fills `parts` with `own` and with buffers for the like of it from every other member.
void ReceiveParts(const MpiRoute& route, Round& round, const Tensor& own, int tag, Parts& parts) {
  for (int member = 0; member < route.members(); ++member) {
    if (member == route.index) {
      parts.push_back(own);
    } else {
      parts.push_back(round.staging().Buffer(own.shape(), own.dtype()));
      round.Receive(parts.back(), member, tag);
    }
  }
}

class Transfer final : public Lane {
 public:
  Transfer(const MpiRoute& route, int member, bool sends, std::vector<TaggedTensor> tensors)
      : route_(route), member_(member), sends_(sends), tensors_(std::move(tensors)) {}

  // Tiles that need no staging are posted together, so the peer can go on while this rank computes.
  bool Step(Round& round) override {
    constexpr int kMostMessages = 256;
    round.staging().Unpack();
    for (int posted = 0;
         posted < kMostMessages && next_ < tensors_.size() && !round.staging().in_use(); ++posted) {
      const auto& [tensor, tag] = tensors_[next_];
      const Tiling tiling = TilingOf(route_, tensor);
      const Tensor tile = tiling.Tile(tensor, tile_);
      if (sends_) {
        SendView(round, tile, member_, tag);
      } else {
        round.Receive(round.staging().Incoming(tile), member_, tag);
      }
      if (++tile_ == tiling.count()) {
        tile_ = 0;
        ++next_;
      }
    }
    return !round.idle();
  }

 private:
  const MpiRoute& route_;
  int member_;
  bool sends_;
  std::vector<TaggedTensor> tensors_;
  size_t next_ = 0;
  int64_t tile_ = 0;
};

// One hop: everyone gets all operands and reduces them in the same order.
class SmallAllReduce final : public Lane {
 public:
  SmallAllReduce(const MpiRoute& route, ReduceOp op, const Tensor& in, const Tensor& out, int tag)
      : route_(route), op_(op), tag_(tag), out_(out), in_(&in) {}

  bool Step(Round& round) override {
    if (parts_.empty()) {
      SendToAll(route_, round, *in_, tag_);
      ReceiveParts(route_, round, *in_, tag_, parts_);
      return true;
    }
    ReduceParts(route_.device, op_, parts_, out_);
    round.staging().Unpack();
    return false;
  }

 private:
  const MpiRoute& route_;
  ReduceOp op_;
  int tag_;
  Tensor out_;
  const Tensor* in_;  // For the first step, which comes before the call returns.
  Parts parts_;
};

// Two hops. The members take the tiles in turn; each reduces its own and sends the result around.
class AllReduce final : public Lane {
 public:
  AllReduce(const MpiRoute& route, ReduceOp op, const Tensor& in, const Tensor& out, int tag)
      : route_(route),
        op_(op),
        tag_(tag),
        in_(in),
        out_(out),
        tiling_(in.shape(), EvenTile(route, in)) {}

  bool Step(Round& round) override {
    if (scattered_) {
      Gather(round);
      first_ += route_.members();
    } else {
      round.staging().Unpack();
      if (first_ >= tiling_.count()) return false;
      Scatter(round);
    }
    scattered_ = !scattered_;
    return true;
  }

 private:
  // An even share, unless that makes messages so short that their number is what costs.
  static int64_t EvenTile(const MpiRoute& route, const Tensor& in) {
    constexpr int64_t kShortestTile = 2048;
    return std::min(TileElements(route, in),
                    std::max(in.elements() / route.members() + 1, kShortestTile));
  }

  int Owners() const {
    return static_cast<int>(std::min<int64_t>(route_.members(), tiling_.count() - first_));
  }

  void Scatter(Round& round) {
    for (int owner = 0; owner < Owners(); ++owner) {
      const Tensor tile = tiling_.Tile(in_, first_ + owner);
      if (owner == route_.index) {
        ReceiveParts(route_, round, tile, tag_, parts_);
      } else {
        SendView(round, tile, owner, tag_);
      }
    }
  }

  void Gather(Round& round) {
    if (!parts_.empty())
      ReduceParts(route_.device, op_, parts_, tiling_.Tile(out_, first_ + route_.index));
    parts_.clear();
    round.staging().Unpack();
    for (int owner = 0; owner < Owners(); ++owner) {
      const Tensor tile = tiling_.Tile(out_, first_ + owner);
      if (owner == route_.index) {
        SendToAll(route_, round, tile, tag_);
      } else {
        round.Receive(round.staging().Incoming(tile), owner, tag_);
      }
    }
  }

  const MpiRoute& route_;
  ReduceOp op_;
  int tag_;
  Tensor in_, out_;
  Tiling tiling_;
  int64_t first_ = 0;  // Member 0's tile in this turn.
  bool scattered_ = false;
  Parts parts_;
};

class ReduceScatter final : public Lane {
 public:
  ReduceScatter(const MpiRoute& route, ReduceOp op, std::span<const Tensor> sends,
                const Tensor& out, int tag)
      : route_(route), op_(op), sends_(sends.begin(), sends.end()), out_(out), tag_(tag) {}

  bool Step(Round& round) override {
    if (!parts_.empty())
      ReduceParts(route_.device, op_, parts_, TilingOf(route_, out_).Tile(out_, tile_));
    parts_.clear();
    round.staging().Unpack();
    ++tile_;
    for (int member = 0; member < route_.members(); ++member) {
      const Tensor& tensor = sends_[member];
      const Tiling tiling = TilingOf(route_, tensor);
      if (tile_ >= tiling.count()) continue;
      if (member == route_.index) {
        ReceiveParts(route_, round, tiling.Tile(tensor, tile_), tag_, parts_);
      } else {
        SendView(round, tiling.Tile(tensor, tile_), member, tag_);
      }
    }
    return !round.idle();
  }

 private:
  const MpiRoute& route_;
  ReduceOp op_;
  std::vector<Tensor> sends_;
  Tensor out_;
  int tag_;
  int64_t tile_ = -1;
  Parts parts_;
};

// The dissemination barrier: after the round at distance d, a member has heard of 2d others.
class Barrier final : public Lane {
 public:
  Barrier(const MpiRoute& route, int tag) : route_(route), tag_(tag) {}

  bool Step(Round& round) override {
    const int members = route_.members();
    if (distance_ >= members) return false;
    round.Send({}, (route_.index + distance_) % members, tag_);
    round.Receive({}, (route_.index + members - distance_) % members, tag_);
    distance_ *= 2;
    return true;
  }

 private:
  const MpiRoute& route_;
  int tag_;
  int distance_ = 1;
};

class Signals final : public Lane {
 public:
  explicit Signals(std::vector<Signal> signals) : signals_(std::move(signals)) {}

  bool Step(Round& round) override {
    for (const auto& [member, sends, tag] : std::exchange(signals_, {})) {
      sends ? round.Send({}, member, tag) : round.Receive({}, member, tag);
    }
    return !round.idle();
  }

 private:
  std::vector<Signal> signals_;
};

}  // namespace

std::unique_ptr<Lane> TransferLane(const MpiRoute& route, int member, bool sends,
                                   std::vector<TaggedTensor> tensors) {
  return std::make_unique<Transfer>(route, member, sends, std::move(tensors));
}

std::unique_ptr<Lane> AllReduceLane(const MpiRoute& route, ReduceOp op, const Tensor& in,
                                    const Tensor& out, int tag) {
  constexpr int64_t kMostBytesForOneHop = 32 << 10;
  constexpr int kMostMembersForOneHop = 8;
  const bool small = route.members() <= kMostMembersForOneHop && in.bytes() <= route.tile_bytes &&
                     in.bytes() * (route.members() - 1) <= kMostBytesForOneHop;
  if (small) return std::make_unique<SmallAllReduce>(route, op, in, out, tag);
  return std::make_unique<AllReduce>(route, op, in, out, tag);
}

std::unique_ptr<Lane> ReduceScatterLane(const MpiRoute& route, ReduceOp op,
                                        std::span<const Tensor> parts, const Tensor& out, int tag) {
  return std::make_unique<ReduceScatter>(route, op, parts, out, tag);
}

std::unique_ptr<Lane> BarrierLane(const MpiRoute& route, int tag) {
  return std::make_unique<Barrier>(route, tag);
}

std::unique_ptr<Lane> SignalLane(std::vector<Signal> signals) {
  return std::make_unique<Signals>(std::move(signals));
}

}  // namespace weft::internal
