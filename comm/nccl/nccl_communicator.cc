#include "weft/comm/nccl/nccl_communicator.h"

#include <algorithm>
#include <functional>

#include "weft/comm/collective_arguments.h"
#include "weft/comm/staging/reduce_parts.h"
#include "weft/comm/staging/staging.h"
#include "weft/comm/staging/tiling.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/builtin/fill.h"

namespace weft::internal {
namespace {

using enum CollectiveKind;

// `dtype` must not be f16.
NcclType TypeOf(DType dtype) {
  if (dtype == DType::kBF16) return NcclType::kBF16;
  if (dtype == DType::kBool) return NcclType::kU8;
  if (IsFloat(dtype)) return dtype == DType::kF64 ? NcclType::kF64 : NcclType::kF32;
  return dtype == DType::kI64 ? NcclType::kI64 : NcclType::kI32;
}

// An average is a sum that is then divided: NCCL's own rounds 1/n first.
NcclOp OpOf(ReduceOp op, DType dtype) {
  if (op == ReduceOp::kMin) return NcclOp::kMin;
  return op == ReduceOp::kMax || dtype == DType::kBool ? NcclOp::kMax : NcclOp::kSum;
}

// NCCL's max and min do not promise to pass NaN on.
bool NcclCanReduce(ReduceOp op, DType dtype) { return IsLinear(op) || !IsFloat(dtype); }

std::vector<Tensor> TilesOf(std::span<const Tensor> tensors, const Tiling& tiling, int64_t i) {
  std::vector<Tensor> tiles;
  for (const Tensor& tensor : tensors) tiles.push_back(tiling.Tile(tensor, i));
  return tiles;
}

}  // namespace

// Runs one call in rounds. Kernels run only on the compute stream, so that stream waits for a round
// that uses staging before the next round begins, and Wait makes it wait for the last. Rounds
// depend only on shapes, never on strides, which the other members do not know.
class NcclCommunicator::NcclWork final : public Work::Pending {
 public:
  NcclWork(NcclCommunicator& group, const Collective& collective)
      : group_(group),
        api_(group.owner_.api()),
        comm_(group.comm_),
        call_(group.owner_.monitor().Record(group.sequence_, collective)),
        match_(group.matcher_->Start(call_)),
        sends_(collective.sends.begin(), collective.sends.end()),
        receives_(collective.receives.begin(), collective.receives.end()),
        staging_(group.device_) {}

  // The memory is freed in the compute stream's order, which must be past the call by then.
  ~NcclWork() override {
    try {
      if (done_ != nullptr) group_.device_.WaitOn(Stream::kCompute, done_);
    } catch (const Error&) {
      // Work is dropped without a wait only after a failure, which is already being reported.
    }
  }

  void Issue(const Collective& collective) {
    switch (call_.kind) {
      case kAllReduce:
        return NcclCanReduce(call_.op, receives_[0].dtype()) ? AllReduce(TravelDType(collective))
                                                             : GatherAndReduce();
      case kReduceScatter:
        return HaveOneShape(sends_) && NcclCanReduce(call_.op, receives_[0].dtype())
                   ? ReduceScatter(TravelDType(collective))
                   : Pairwise();
      case kBarrier:
        return Barrier();
      case kAllGather:
        if (HaveOneShape(receives_)) return AllGather();
        break;
      default:
        break;
    }
    const std::vector<kernels::CopyPair> own = CopiesToSelf(collective, call_.index);
    if (!own.empty()) group_.device_.Run(kernels::CopyAll{own});
    if (call_.kind == kBroadcast) return Broadcast();
    return call_.kind == kExchange ? Exchange() : Pairwise();
  }

  void Wait() override {
    group_.owner_.AwaitMatch(match_);
    Join();
    if (call_.kind == kBarrier) group_.device_.Synchronize();
  }

 private:
  struct Transfer {
    Tensor buffer;
    int peer;
    bool sends;
  };

  // Cuts a tensor so that one round can stage `tiles` of its tiles as `dtype`. A call that is to go
  // in one round does so unless it always needs staging, for a wider dtype or for weft's own sum.
  Tiling TilingOf(const Tensor& tensor, int64_t tiles, DType dtype,
                  bool adds_itself = false) const {
    const bool whole = call_.in_one_call && dtype == tensor.dtype() && !adds_itself;
    return {
        tensor.shape(),
        std::max<int64_t>(whole ? tensor.elements() : kStagingBytes / tiles / SizeOf(dtype), 1)};
  }

  void BeginRound() {
    if (staging_.in_use() || epilogue_) Join();
  }

  void Enqueue(absl::FunctionRef<NcclResult(CudaStream)> issue) {
    staging_.Pack();
    done_ = group_.owner_.Enqueue(comm_, call_, issue);
  }

  void Join() {
    if (done_ != nullptr) group_.device_.WaitOn(Stream::kCompute, std::exchange(done_, nullptr));
    if (epilogue_) std::exchange(epilogue_, nullptr)();
    staging_.Unpack();
  }

  void DivideLaterIfAverage(const Tensor& sum) {
    if (call_.op != ReduceOp::kAvg) return;
    epilogue_ = [this, sum] {
      group_.device_.Run(kernels::BinaryScalar{kernels::BinaryFn::kDiv, sum,
                                               static_cast<double>(call_.members()), false, sum});
    };
  }

  void ReduceLater(std::vector<Tensor> parts, const Tensor& out) {
    epilogue_ = [this, parts = std::move(parts), out] {
      ReduceParts(group_.device_, call_.op, parts, out);
    };
  }

  void AllReduce(DType dtype) {
    const Tiling tiling = TilingOf(sends_[0], 1, dtype);
    for (int64_t i = 0; i < tiling.count(); ++i) {
      BeginRound();
      const Tensor out = staging_.Incoming(TilesOf(receives_, tiling, i), dtype);
      Tensor in = tiling.Tile(sends_[0], i);
      if (!in.contiguous() || in.dtype() != dtype)
        group_.device_.Run(kernels::Copy{std::exchange(in, out), out});
      Enqueue([&](CudaStream stream) {
        return api_.AllReduce(in.data(), out.data(), out.elements(), TypeOf(dtype),
                              OpOf(call_.op, dtype), comm_, stream);
      });
      DivideLaterIfAverage(out);
    }
  }

  void GatherAndReduce() {
    const DType dtype = sends_[0].dtype();
    const Tiling tiling = TilingOf(sends_[0], call_.members() + 1, dtype, /*adds_itself=*/true);
    for (int64_t i = 0; i < tiling.count(); ++i) {
      BeginRound();
      const Tensor in = staging_.Outgoing(tiling.Tile(sends_[0], i));
      const Tensor all = staging_.Buffer({in.elements() * call_.members()}, dtype);
      EnqueueAllGather(in, all);
      std::vector<Tensor> parts;
      for (int member = 0; member < call_.members(); ++member)
        parts.push_back(BlockOf(all, in.shape(), member));
      ReduceLater(std::move(parts), tiling.Tile(receives_[0], i));
    }
  }

  void ReduceScatter(DType dtype) {
    const Tiling tiling = TilingOf(sends_[0], call_.members() + 1, dtype);
    for (int64_t i = 0; i < tiling.count(); ++i) {
      BeginRound();
      const Tensor in = staging_.Outgoing(TilesOf(sends_, tiling, i), dtype);
      const Tensor out = staging_.Incoming(TilesOf(receives_, tiling, i), dtype);
      Enqueue([&](CudaStream stream) {
        return api_.ReduceScatter(in.data(), out.data(), out.elements(), TypeOf(dtype),
                                  OpOf(call_.op, dtype), comm_, stream);
      });
      DivideLaterIfAverage(out);
    }
  }

  void AllGather() {
    const DType dtype = sends_[0].dtype();
    const Tiling tiling = TilingOf(receives_[0], call_.members() + 1, dtype);
    for (int64_t i = 0; i < tiling.count(); ++i) {
      BeginRound();
      const Tensor in = staging_.Outgoing(tiling.Tile(sends_[0], i));
      EnqueueAllGather(in, staging_.Incoming(TilesOf(receives_, tiling, i), dtype));
    }
  }

  void EnqueueAllGather(const Tensor& in, const Tensor& out) {
    Enqueue([&](CudaStream stream) {
      return api_.AllGather(in.data(), out.data(), in.bytes(), NcclType::kU8, comm_, stream);
    });
  }

  void Broadcast() {
    const Tiling tiling = TilingOf(receives_[0], 1, receives_[0].dtype());
    for (int64_t i = 0; i < tiling.count(); ++i) {
      BeginRound();
      const Tensor tile = tiling.Tile(receives_[0], i);
      const Tensor buffer =
          call_.index == call_.root ? staging_.Outgoing(tile) : staging_.Incoming(tile);
      Enqueue([&](CudaStream stream) {
        return api_.Broadcast(buffer.data(), buffer.data(), buffer.bytes(), NcclType::kU8,
                              call_.root, comm_, stream);
      });
    }
  }

  void Barrier() {
    const Tensor token = staging_.Buffer({1}, DType::kI32);
    group_.device_.Run(kernels::Fill{0, token});
    Enqueue([&](CudaStream stream) {
      return api_.AllReduce(token.data(), token.data(), 1, NcclType::kI32, NcclOp::kSum, comm_,
                            stream);
    });
  }

  // Runs an all-to-all, or an all-gather or reduce-scatter that NCCL has no call for. Round i moves
  // tile i between every two members.
  void Pairwise() {
    const auto tile_of = [&](std::span<const Tensor> tensors, int peer, int64_t i) {
      const Tensor& tensor = tensors[tensors.size() == 1 ? 0 : peer];
      const Tiling tiling = TilingOf(tensor, 2 * call_.members(), tensor.dtype(),
                                     /*adds_itself=*/call_.kind == kReduceScatter);
      return i < tiling.count() ? tiling.Tile(tensor, i) : Tensor();
    };
    const auto has_round = [&](int64_t i) {
      for (int peer = 0; peer < call_.members(); ++peer) {
        if (peer != call_.index &&
            (tile_of(sends_, peer, i).defined() || tile_of(receives_, peer, i).defined()))
          return true;
      }
      return false;
    };
    for (int64_t i = 0; has_round(i); ++i) {
      BeginRound();
      std::vector<Transfer> transfers;
      std::vector<Tensor> parts;
      for (int peer = 0; peer < call_.members(); ++peer) {
        const Tensor out = tile_of(sends_, peer, i), in = tile_of(receives_, peer, i);
        const bool reduces = call_.kind == kReduceScatter && in.defined();
        if (reduces)
          parts.push_back(peer == call_.index ? out : staging_.Buffer(in.shape(), in.dtype()));
        if (peer == call_.index) continue;
        if (out.defined()) transfers.push_back({staging_.Outgoing(out), peer, true});
        if (in.defined())
          transfers.push_back({reduces ? parts.back() : staging_.Incoming(in), peer, false});
      }
      EnqueueTransfers(transfers);
      if (!parts.empty()) ReduceLater(std::move(parts), tile_of(receives_, 0, i));
    }
  }

  // An exchange takes one round, whatever its size. Peers may group their transfers differently, so
  // a transfer that waited for an earlier round could deadlock.
  void Exchange() {
    std::vector<Transfer> transfers;
    for (size_t i = 0; i < sends_.size(); ++i) {
      if (call_.sends[i].number != 0)
        transfers.push_back({staging_.Outgoing(sends_[i]), call_.sends[i].peer, true});
    }
    for (size_t i = 0; i < receives_.size(); ++i) {
      if (call_.receives[i].number != 0)
        transfers.push_back({staging_.Incoming(receives_[i]), call_.receives[i].peer, false});
    }
    if (!transfers.empty()) EnqueueTransfers(transfers);
  }

  void EnqueueTransfers(std::span<const Transfer> transfers) {
    Enqueue([&](CudaStream stream) {
      for (const auto& [buffer, peer, sends] : transfers) {
        const NcclResult result =
            sends ? api_.Send(buffer.data(), buffer.bytes(), NcclType::kU8, peer, comm_, stream)
                  : api_.Recv(buffer.data(), buffer.bytes(), NcclType::kU8, peer, comm_, stream);
        if (IsError(result)) return result;
      }
      return NcclResult::kSuccess;
    });
  }

  NcclCommunicator& group_;
  const NcclApi& api_;
  NcclComm comm_;
  CollectiveCall call_;
  Work match_;
  std::vector<Tensor> sends_, receives_;
  Staging staging_;
  Event done_;
  std::function<void()> epilogue_;  // This runs once the round's data has arrived.
};

Work NcclCommunicator::Start(const Collective& collective) {
  auto work = std::make_unique<NcclWork>(*this, collective);
  work->Issue(collective);
  return Work(std::move(work));
}

void NcclCommunicator::Abort() { owner_.monitor().Abort(AbortHeadline(ranks()[index()], ranks())); }

}  // namespace weft::internal
