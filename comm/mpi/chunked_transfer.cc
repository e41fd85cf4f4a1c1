#include "weft/comm/mpi/chunked_transfer.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>

#include "weft/comm/staging/reduce_parts.h"
#include "weft/comm/staging/tiling.h"

namespace weft::internal {
namespace {

using Parts = absl::InlinedVector<Tensor, 2>;

int64_t TileElements(const MpiGroupContext& context, const Tensor& tensor) {
  return std::max<int64_t>(context.tile_bytes / SizeOf(tensor.dtype()), 1);
}

Tiling TilingOf(const MpiGroupContext& context, const Tensor& tensor) {
  return {tensor.shape(), TileElements(context, tensor)};
}

void SendView(RequestBatch& batch, const Tensor& view, int member, int tag) {
  if (view.contiguous()) return batch.Send(view, member, tag);
  const Tensor packed = batch.staging().Outgoing(view);
  batch.staging().Pack();
  batch.Send(packed, member, tag);
}

void SendToAll(const MpiGroupContext& context, RequestBatch& batch, const Tensor& view, int tag) {
  if (!view.contiguous()) {
    const Tensor packed = batch.staging().Outgoing(view);
    batch.staging().Pack();
    return SendToAll(context, batch, packed, tag);
  }
  // Each member starts with a different peer, so that the messages do not all queue at one rank.
  for (int i = 1; i < context.members(); ++i)
    batch.Send(view, (context.index + i) % context.members(), tag);
}

// Fills `parts` with `own` and, for every other member, a buffer of the same shape that receives
// its part.
void ReceiveParts(const MpiGroupContext& context, RequestBatch& batch, const Tensor& own, int tag,
                  Parts& parts) {
  for (int member = 0; member < context.members(); ++member) {
    if (member == context.index) {
      parts.push_back(own);
    } else {
      parts.push_back(batch.staging().Buffer(own.shape(), own.dtype()));
      batch.Receive(parts.back(), member, tag);
    }
  }
}

class PointToPoint final : public ChunkedTransfer {
 public:
  PointToPoint(const MpiGroupContext& context, int member, bool sends,
               std::vector<TaggedTensor> tensors)
      : context_(context), member_(member), sends_(sends), tensors_(std::move(tensors)) {}

  // Tiles that need no staging are posted together, so the peer can go on while this rank computes.
  bool Step(RequestBatch& batch) override {
    constexpr int kMostMessages = 256;
    batch.staging().Unpack();
    for (int posted = 0;
         posted < kMostMessages && next_ < tensors_.size() && !batch.staging().in_use(); ++posted) {
      const auto& [tensor, tag] = tensors_[next_];
      const Tiling tiling = TilingOf(context_, tensor);
      const Tensor tile = tiling.Tile(tensor, tile_);
      if (sends_) {
        SendView(batch, tile, member_, tag);
      } else {
        batch.Receive(batch.staging().Incoming(tile), member_, tag);
      }
      if (++tile_ == tiling.count()) {
        tile_ = 0;
        ++next_;
      }
    }
    return !batch.idle();
  }

 private:
  const MpiGroupContext& context_;
  int member_;
  bool sends_;
  std::vector<TaggedTensor> tensors_;
  size_t next_ = 0;
  int64_t tile_ = 0;
};

// This all-reduce takes one hop: every member gets all operands and reduces them in the same order.
class SmallAllReduce final : public ChunkedTransfer {
 public:
  SmallAllReduce(const MpiGroupContext& context, ReduceOp op, const Tensor& in, const Tensor& out,
                 int tag)
      : context_(context), op_(op), tag_(tag), out_(out), in_(&in) {}

  bool Step(RequestBatch& batch) override {
    if (parts_.empty()) {
      SendToAll(context_, batch, *in_, tag_);
      ReceiveParts(context_, batch, *in_, tag_, parts_);
      return true;
    }
    ReduceParts(context_.device, op_, parts_, out_);
    batch.staging().Unpack();
    return false;
  }

 private:
  const MpiGroupContext& context_;
  ReduceOp op_;
  int tag_;
  Tensor out_;
  const Tensor* in_;  // Only the first step uses it, which comes before the call returns.
  Parts parts_;
};

// This all-reduce takes two hops. The tiles are dealt out to the members in turn, and each member
// reduces its own and sends the result to the others.
class AllReduce final : public ChunkedTransfer {
 public:
  AllReduce(const MpiGroupContext& context, ReduceOp op, const Tensor& in, const Tensor& out,
            int tag)
      : context_(context),
        op_(op),
        tag_(tag),
        in_(in),
        out_(out),
        tiling_(in.shape(), EvenTile(context, in)) {}

  bool Step(RequestBatch& batch) override {
    if (scattered_) {
      Gather(batch);
      first_ += context_.members();
    } else {
      batch.staging().Unpack();
      if (first_ >= tiling_.count()) return false;
      Scatter(batch);
    }
    scattered_ = !scattered_;
    return true;
  }

 private:
  // A tile is an even share of the tensor, unless the messages would be so short that latency
  // dominates.
  static int64_t EvenTile(const MpiGroupContext& context, const Tensor& in) {
    constexpr int64_t kShortestTile = 2048;
    return std::min(TileElements(context, in),
                    std::max(in.elements() / context.members() + 1, kShortestTile));
  }

  int Owners() const {
    return static_cast<int>(std::min<int64_t>(context_.members(), tiling_.count() - first_));
  }

  void Scatter(RequestBatch& batch) {
    for (int owner = 0; owner < Owners(); ++owner) {
      const Tensor tile = tiling_.Tile(in_, first_ + owner);
      if (owner == context_.index) {
        ReceiveParts(context_, batch, tile, tag_, parts_);
      } else {
        SendView(batch, tile, owner, tag_);
      }
    }
  }

  void Gather(RequestBatch& batch) {
    if (!parts_.empty())
      ReduceParts(context_.device, op_, parts_, tiling_.Tile(out_, first_ + context_.index));
    parts_.clear();
    batch.staging().Unpack();
    for (int owner = 0; owner < Owners(); ++owner) {
      const Tensor tile = tiling_.Tile(out_, first_ + owner);
      if (owner == context_.index) {
        SendToAll(context_, batch, tile, tag_);
      } else {
        batch.Receive(batch.staging().Incoming(tile), owner, tag_);
      }
    }
  }

  const MpiGroupContext& context_;
  ReduceOp op_;
  int tag_;
  Tensor in_, out_;
  Tiling tiling_;
  int64_t first_ = 0;  // This is member 0's tile in the current turn.
  bool scattered_ = false;
  Parts parts_;
};

class ReduceScatter final : public ChunkedTransfer {
 public:
  ReduceScatter(const MpiGroupContext& context, ReduceOp op, std::span<const Tensor> sends,
                const Tensor& out, int tag)
      : context_(context), op_(op), sends_(sends.begin(), sends.end()), out_(out), tag_(tag) {}

  bool Step(RequestBatch& batch) override {
    if (!parts_.empty())
      ReduceParts(context_.device, op_, parts_, TilingOf(context_, out_).Tile(out_, tile_));
    parts_.clear();
    batch.staging().Unpack();
    ++tile_;
    for (int member = 0; member < context_.members(); ++member) {
      const Tensor& tensor = sends_[member];
      const Tiling tiling = TilingOf(context_, tensor);
      if (tile_ >= tiling.count()) continue;
      if (member == context_.index) {
        ReceiveParts(context_, batch, tiling.Tile(tensor, tile_), tag_, parts_);
      } else {
        SendView(batch, tiling.Tile(tensor, tile_), member, tag_);
      }
    }
    return !batch.idle();
  }

 private:
  const MpiGroupContext& context_;
  ReduceOp op_;
  std::vector<Tensor> sends_;
  Tensor out_;
  int tag_;
  int64_t tile_ = -1;
  Parts parts_;
};

// This is a dissemination barrier: after the round at distance d, a member has heard from 2d
// members, directly or not.
class Barrier final : public ChunkedTransfer {
 public:
  Barrier(const MpiGroupContext& context, int tag) : context_(context), tag_(tag) {}

  bool Step(RequestBatch& batch) override {
    const int members = context_.members();
    if (distance_ >= members) return false;
    batch.Send({}, (context_.index + distance_) % members, tag_);
    batch.Receive({}, (context_.index + members - distance_) % members, tag_);
    distance_ *= 2;
    return true;
  }

 private:
  const MpiGroupContext& context_;
  int tag_;
  int distance_ = 1;
};

class Signals final : public ChunkedTransfer {
 public:
  explicit Signals(std::vector<Signal> signals) : signals_(std::move(signals)) {}

  bool Step(RequestBatch& batch) override {
    for (const auto& [member, sends, tag] : std::exchange(signals_, {})) {
      sends ? batch.Send({}, member, tag) : batch.Receive({}, member, tag);
    }
    return !batch.idle();
  }

 private:
  std::vector<Signal> signals_;
};

}  // namespace

std::unique_ptr<ChunkedTransfer> MakePointToPoint(const MpiGroupContext& context, int member,
                                                  bool sends, std::vector<TaggedTensor> tensors) {
  return std::make_unique<PointToPoint>(context, member, sends, std::move(tensors));
}

std::unique_ptr<ChunkedTransfer> MakeAllReduce(const MpiGroupContext& context, ReduceOp op,
                                               const Tensor& in, const Tensor& out, int tag) {
  constexpr int64_t kMostBytesForOneHop = 32 << 10;
  constexpr int kMostMembersForOneHop = 8;
  const bool small = context.members() <= kMostMembersForOneHop &&
                     in.bytes() <= context.tile_bytes &&
                     in.bytes() * (context.members() - 1) <= kMostBytesForOneHop;
  if (small) return std::make_unique<SmallAllReduce>(context, op, in, out, tag);
  return std::make_unique<AllReduce>(context, op, in, out, tag);
}

std::unique_ptr<ChunkedTransfer> MakeReduceScatter(const MpiGroupContext& context, ReduceOp op,
                                                   std::span<const Tensor> parts, const Tensor& out,
                                                   int tag) {
  return std::make_unique<ReduceScatter>(context, op, parts, out, tag);
}

std::unique_ptr<ChunkedTransfer> MakeBarrier(const MpiGroupContext& context, int tag) {
  return std::make_unique<Barrier>(context, tag);
}

std::unique_ptr<ChunkedTransfer> MakeSignals(std::vector<Signal> signals) {
  return std::make_unique<Signals>(std::move(signals));
}

}  // namespace weft::internal
