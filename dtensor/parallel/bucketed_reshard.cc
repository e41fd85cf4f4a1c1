#include "weft/dtensor/parallel/bucketed_reshard.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "weft/dtensor/reshard.h"
#include "weft/dtensor/routed_step.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft::internal {
namespace {

using kernels::CopyPair;
using Kind = Step::Kind;

bool Communicates(const RoutedStep& routed) { return routed.step().communicates(); }

// This looks at the first rank's shard, which is the largest, so that all ranks decide alike.
bool IsWorthPacking(const Step& step) {
  if (step.kind == Kind::kAllReduce) return true;
  if (step.kind != Kind::kAllGather && step.kind != Kind::kReduceScatter) return false;
  const Spec& split = step.kind == Kind::kAllGather ? step.from : step.to;
  const int64_t elements = split.LargestShardElements();
  return elements * SizeOf(split.dtype()) <= BucketedReshard::kMaxPackedShardBytes;
}

bool ShareACollective(const RoutedStep& first, const RoutedStep& second) {
  const Step &a = first.step(), &b = second.step();
  return a.kind == b.kind && a.axes == b.axes && first.op() == second.op() &&
         a.to.mesh() == b.to.mesh() && a.to.dtype() == b.to.dtype() &&
         a.to.device() == b.to.device() && IsWorthPacking(a) && IsWorthPacking(b);
}

// Pairs piece i of `tensor` with its place in row i of `rows`, which starts at `offset`. A run of
// equal and evenly spaced pieces becomes one strided pair, so a large group needs few copies.
void PairPieces(const Tensor& tensor, std::span<const Piece> pieces, const Tensor& rows,
                int64_t offset, std::vector<CopyPair>& pairs) {
  const auto start = [&](int64_t i) {
    const Dims& corner = pieces[i].box.offset;
    return std::inner_product(corner.begin(), corner.end(), tensor.strides().begin(), int64_t{0});
  };
  for (int64_t first = 0, end = 1; first < std::ssize(pieces); first = end++) {
    Shape shape = pieces[first].box.shape;
    if (shape.product() == 0) continue;
    const int64_t spacing = end < std::ssize(pieces) ? start(end) - start(first) : 0;
    while (end < std::ssize(pieces) && shape.size() < kMaxDims && spacing >= 0 &&
           pieces[end].box.shape == shape && start(end) - start(end - 1) == spacing) {
      ++end;
    }
    Dims strides = tensor.strides(), packed = ContiguousStrides(shape);
    if (end - first > 1) {
      shape = shape.Inserting(0, end - first);
      strides = strides.Inserting(0, spacing);
      packed = packed.Inserting(0, rows.size(1));
    }
    pairs.push_back({tensor.AsStrided(shape, strides, start(first)),
                     rows.AsStrided(shape, packed, first * rows.size(1) + offset)});
  }
}

// Copies that convert need a launch each, and the others share one.
void CopyPairs(Device& device, std::vector<CopyPair> pairs) {
  const auto converts = [](const CopyPair& pair) { return pair.from.dtype() != pair.to.dtype(); };
  for (const CopyPair& pair : pairs) {
    if (converts(pair)) device.Run(kernels::Copy{pair.from, pair.to});
  }
  std::erase_if(pairs, converts);
  if (!pairs.empty()) device.Run(kernels::CopyAll{pairs});
}

std::vector<Tensor> RowsOf(const Tensor& rows) {
  std::vector<Tensor> views;
  for (int64_t i = 0; i < rows.size(0); ++i) views.push_back(rows.Narrow(0, i, 1));
  return views;
}

}  // namespace

DType GradientSumDType(const Context& context, DType dtype) {
  const bool narrow = context.narrow_sums && (dtype == DType::kF32 || dtype == DType::kBF16);
  return narrow ? DType::kBF16 : Widened(dtype);
}

BucketedReshard::BucketedReshard(std::vector<Move> moves) {
  for (Move& move : moves) {
    Item& item = items_.emplace_back(Item{move.to});
    const DTensor tensor = std::move(move.tensor);
    if (!tensor.defined()) continue;
    item.context = &Context::Of(tensor);
    if (!tensor.mesh().Contains(item.context->rank())) continue;
    item.plan = ReshardSteps(*item.context, tensor.spec().With(move.to.dtype()), move.to);
    item.steps = *item.plan;
    item.local = tensor.local();
  }
  const auto needs_another = [](const Item& item) {
    return std::ranges::count_if(item.steps, Communicates) > 1;
  };
  for (StartCollectives(); std::ranges::any_of(items_, needs_another); StartCollectives()) {
    FinishCollectives();
  }
}

std::vector<DTensor> BucketedReshard::Wait() {
  FinishCollectives();
  std::vector<DTensor> results;
  for (Item& item : std::exchange(items_, {})) {
    RunLocalSteps(item);
    results.push_back(item.context != nullptr ? item.context->Make(item.to, item.local)
                                              : DTensor());
  }
  return results;
}

// Runs the steps up to the next collective, or to the end.
void BucketedReshard::RunLocalSteps(Item& item) {
  if (!item.local.defined() || (!item.steps.empty() && Communicates(item.steps[0]))) return;
  item.local = item.local.Cast(item.to.dtype());
  const int64_t elements = item.local.elements();
  for (; !item.steps.empty() && !Communicates(item.steps[0]); item.steps = item.steps.subspan(1)) {
    item.local = item.steps[0].Run(item.local);
  }
  // A view of a part would keep the whole alive.
  if (item.local.elements() < elements) item.local = item.local.Clone();
}

void BucketedReshard::StartCollectives() {
  for (Item& item : items_) {
    RunLocalSteps(item);
    if (item.steps.empty()) continue;
    const auto found = std::ranges::find_if(buckets_, [&](const Bucket& bucket) {
      return ShareACollective(bucket.items[0]->steps[0], item.steps[0]);
    });
    (found != buckets_.end() ? *found : buckets_.emplace_back()).items.push_back(&item);
  }
  for (Bucket& bucket : buckets_)
    bucket.items.size() == 1 ? StartAlone(bucket) : PackAndStart(bucket);
}

void BucketedReshard::FinishCollectives() {
  for (Bucket& bucket : std::exchange(buckets_, {})) {
    bucket.work.Wait();
    if (bucket.received.defined()) Unpack(bucket);
    bucket.received = {};
    for (Item* item : bucket.items) {
      item->steps[0].Finish(item->local);
      item->steps = item->steps.subspan(1);
    }
  }
}

void BucketedReshard::StartAlone(Bucket& bucket) {
  Item& item = *bucket.items[0];
  Tensor source = std::exchange(item.local, {}).Cast(item.to.dtype());
  const bool in_place = item.steps[0].step().kind == Kind::kAllReduce;
  if (in_place && (!source.contiguous() || source.shared() || source.wrapped())) {
    source = source.Clone();
  }
  item.local = item.steps[0].Run(source, in_place ? source : Tensor(), &bucket.work);
}

// Uneven and empty pieces are padded to the largest, so all rows have one length, as NCCL's own
// collectives need. No result depends on the padding, so it is not initialised.
void BucketedReshard::PackAndStart(Bucket& bucket) {
  const RoutedStep& routed = bucket.items[0]->steps[0];
  const Route& route = routed.route();
  const bool scatters = routed.step().kind == Kind::kReduceScatter;
  const bool gathers = routed.step().kind == Kind::kAllGather;
  int64_t length = 0;
  for (Item* item : bucket.items) {
    item->offset = length;
    const Route& own = item->steps[0].route();
    for (const Piece& piece : scatters ? own.sends : own.receives) {
      length = std::max(length, item->offset + piece.box.elements());
    }
  }
  Device& device = bucket.items[0]->local.device();
  const DType dtype = routed.step().to.dtype();
  bucket.received = Tensor::Empty(device, {std::ssize(route.receives), length}, dtype);
  // An all-gather and an all-reduce send the row that is the rank's own, and so work in place.
  const Tensor sent = scatters ? Tensor::Empty(device, {std::ssize(route.sends), length}, dtype)
                               : bucket.received.Narrow(0, gathers ? route.sends[0].peer : 0, 1);
  // Shards are small, so packing them first and converting them in one launch is the quicker way.
  const DType stored = bucket.items[0]->local.dtype();
  const bool converts_after =
      gathers && stored != dtype && std::ranges::all_of(bucket.items, [&](const Item* item) {
        return item->local.dtype() == stored;
      });
  const Tensor packed = converts_after ? Tensor::Empty(device, sent.shape(), stored) : sent;
  std::vector<CopyPair> pairs;
  for (Item* item : bucket.items) {
    PairPieces(std::exchange(item->local, {}), item->steps[0].route().sends, packed, item->offset,
               pairs);
  }
  CopyPairs(device, std::move(pairs));
  if (converts_after) CopyPairs(device, {{packed, sent}});
  routed.Issue(RowsOf(sent), RowsOf(bucket.received), /*in_a_row=*/true, &bucket.work);
}

// The results of an all-reduce stay in the buffer. The others get memory of their own, so that each
// can be freed or added to without the rest.
void BucketedReshard::Unpack(const Bucket& bucket) {
  const Tensor& rows = bucket.received;
  std::vector<CopyPair> pairs;
  for (Item* item : bucket.items) {
    const Route& route = item->steps[0].route();
    const Shape shape = item->steps[0].step().to.BoxOf(item->context->rank()).shape;
    if (item->steps[0].step().kind == Kind::kAllReduce) {
      item->local = rows.AsStrided(shape, ContiguousStrides(shape), item->offset);
    } else {
      item->local = Tensor::Empty(rows.device(), shape, rows.dtype());
      PairPieces(item->local, route.receives, rows, item->offset, pairs);
    }
  }
  for (CopyPair& pair : pairs) std::swap(pair.from, pair.to);
  CopyPairs(rows.device(), std::move(pairs));
}

}  // namespace weft::internal
