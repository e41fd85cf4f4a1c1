#include "weft/dtensor/exact/binned_sum.h"

#include "weft/base/error.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/exact/bins.h"

namespace weft::internal::exact {
namespace {

kernels::BinTensors BinsOf(const BinnedSum::Words& words) {
  return {MutableLocal(words[0]), MutableLocal(words[1]), MutableLocal(words[2])};
}

// Returns the placements that a tensor has once it gains a first dim.
Placements BehindNewDim(Placements placements) {
  for (Placement& placement : placements) {
    if (placement.is_shard()) placement = Shard(placement.dim() + 1, placement.level());
  }
  return placements;
}

}  // namespace

BinnedSum::BinnedSum(Context& context, const Spec& layout)
    : words_{context.Empty(layout.With(DType::kI32)), context.Empty(layout.With(DType::kI64)),
             context.Empty(layout.With(DType::kI64))},
      apart_(BatchAxes(context, layout.mesh()) & ~AxesSplitting(layout, ~DimBits{0})) {
  if (layout.dtype() == DType::kF64) {
    Fail("exact mode cannot add up f64 over microbatches, as for {}; use f32", layout);
  }
  for (const DTensor& word : words_) {
    if (word.has_local()) word.local().device().Run(kernels::Fill{0, word.local()});
  }
}

BinnedSum::BinnedSum(const Words& words)
    : words_{words[0].Detach(), words[1].Detach(), words[2].Detach()} {}

// The parts are the slices of a stack, whose first dim the Partial axes split. Where the sum is
// split and not replicated, every part's shard travels to its owner, as in a reduce-scatter.
Tensor BinnedSum::OwnParts(const DTensor& term, AxisSet pending) const {
  const Spec& layout = words_[0].spec();
  const DeviceMesh& mesh = layout.mesh();
  Placements from = BehindNewDim(term.placements()), to = BehindNewDim(layout.placements());
  int64_t parts = 1;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (!InSet(pending, axis)) continue;
    parts *= mesh.size(axis);
    from[axis] = Shard(0, InSet(apart_, axis) ? axis : kMaxMeshAxes + axis);
    if (InSet(apart_, axis)) to[axis] = Shard(0);
  }
  const Spec stacked(mesh, Shape{parts}.Then(term.shape()), from, term.dtype(), layout.device());
  const Tensor& part = term.local();
  const DTensor stack = Context::Of(term).Make(
      stacked, part.AsStrided(Shape{1}.Then(part.shape()), Dims{0}.Then(part.strides())));
  const Tensor own = Reshard(stack, stacked.With(to)).local().Cast(DType::kF32).Contiguous();
  return own.Reshape({own.size(0), words_[0].local().elements()});
}

void BinnedSum::Add(const DTensor& term) {
  if (!words_[0].has_local()) return;
  Context& context = Context::Of(term);
  const DeviceMesh& mesh = term.mesh();
  // An axis that splits both the term and the sum does not stand for rows: it splits experts.
  const AxisSet split_alike = AxesSplitting(term.spec(), ~DimBits{0}) & ~apart_;
  const AxisSet pending = RowAxes(context, mesh) & ~split_alike;
  const Tensor parts =
      OwnParts(Reshard(term, PlacedOn(term.spec().Reduced(), pending, Partial())), pending);
  // A term that is whole on the ranks that keep theirs apart must count once.
  const Dims coordinate = mesh.CoordinateOf(context.rank());
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (InSet(apart_ & ~pending, axis) && coordinate[axis] > 0) return;
  }
  parts.device().Run(kernels::AddToBins{parts, BinsOf(words_)});
}

void BinnedSum::Finish(const Placements& placements) {
  if (words_[0].has_local() && apart_ != 0) {
    const Peers peers(words_[0], apart_);
    const kernels::BinTensors bins = BinsOf(words_);
    const Tensor levels = bins.level.Clone();
    peers.AllReduce(levels, ReduceOp::kMax);
    levels.device().Run(kernels::RaiseBins{levels, bins});
    peers.AllReduce(bins.high, ReduceOp::kSum);
    peers.AllReduce(bins.low, ReduceOp::kSum);
  }
  apart_ = 0;
  for (DTensor& word : words_) word = word.Redistribute(placements);
}

void BinnedSum::Merge(const BinnedSum& other) {
  if (!words_[0].has_local()) return;
  const BinnedSum copy(other.words_);
  const kernels::BinTensors own = BinsOf(words_), theirs = BinsOf(copy.words_);
  Device& device = own.level.device();
  device.Run(kernels::RaiseBins{theirs.level, own});
  device.Run(kernels::RaiseBins{own.level, theirs});
  device.Run(kernels::Binary{kernels::BinaryFn::kAdd, own.high, theirs.high, own.high});
  device.Run(kernels::Binary{kernels::BinaryFn::kAdd, own.low, theirs.low, own.low});
}

DTensor BinnedSum::Value() const {
  DTensor value = Context::Of(words_[0]).Empty(words_[0].spec().With(DType::kF32));
  if (!value.has_local()) return value;
  const kernels::BinTensors bins = {words_[0].local().Contiguous(), words_[1].local().Contiguous(),
                                    words_[2].local().Contiguous()};
  bins.level.device().Run(kernels::RoundBins{bins, value.local()});
  return value;
}

}  // namespace weft::internal::exact
