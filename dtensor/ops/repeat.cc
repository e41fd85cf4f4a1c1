#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/iota.h"
#include "weft/kernels/builtin/reduce.h"

namespace weft {
namespace {

// Returns the rule of an op that keeps `dim` whole and gives it this size.
Rule ResizeRule(const Spec& x, int dim, int64_t size) {
  std::string factors = Rule::Factors(x.ndim());
  factors[dim] = '_';
  return Rule({factors}, std::vector{factors}).OutputShape(x.shape().With(dim, size));
}

// Returns a shard as [outer, count, copy], where `one` is the shape of one copy along `dim`.
Tensor AsCopies(const Tensor& shard, const Shape& one, int dim, int64_t count) {
  return shard.Reshape({one.Slice(0, dim).product(), count, one.Slice(dim, one.size()).product()});
}

// Adds up the `count` copies, each of `size` positions, that lie along a dim.
struct SumCopiesOp {
  int dim;
  int64_t count, size;

  static constexpr std::string_view kName = "repeat_backward";

  Rule MakeRule(Specs in) const { return ResizeRule(in[0], dim, size).Linear({0}); }

  void Run(const Shards& shards) const {
    const Tensor copies = AsCopies(shards.in(0).Contiguous(), shards.out().shape(), dim, count);
    shards.device().Run(kernels::Reduce{kernels::ReduceFn::kSum, copies, 1,
                                        shards.out().Reshape({copies.size(0), copies.size(2)})});
  }

  DTensors Exact(Inputs in, Specs) const {
    return {Sum(Reshape(in[0], in[0].shape().With(dim, size).Inserting(dim, count)), {dim})};
  }
};

// Repeats a dim that is not split.
struct RepeatOp {
  int dim;
  int64_t count;

  static constexpr std::string_view kName = "repeat";

  Rule MakeRule(Specs in) const {
    return ResizeRule(in[0], dim, in[0].shape()[dim] * count).Moves({0});
  }

  void Run(const Shards& shards) const {
    const Shape& one = shards.in(0).shape();
    shards.device().Run(kernels::Copy{AsCopies(shards.in(0), one, dim, 1),
                                      AsCopies(shards.out(), one, dim, count)});
  }

  Saves saves() const { return Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    return {Apply(SumCopiesOp{dim, count, call.in_spec(0).shape()[dim]}, call.dy())};
  }
};

// Repeats a split dim, which the same axes split in the result.
DTensor RepeatSplitDim(const DTensor& x, int dim, int64_t count) {
  if (count == 0) return Slice(x, dim, 0, 0);
  const std::span<const int> axes = x.spec().AxesOf(dim);
  int64_t shards = 1;
  for (int axis : axes) shards *= x.mesh().size(axis);
  if (count < shards) return Cat(DTensors(count, x), dim);
  // A shard of the result is now as long as the whole dim, so each rank gathers the dim once.
  const Spec whole(x.mesh(), {x.size(dim) * count}, Placements(x.mesh().ndim(), Replicate()),
                   DType::kI64, x.spec().device());
  const DTensor positions = internal::Context::Of(x).Empty(internal::SplitBy(whole, 0, axes));
  if (positions.has_local()) {
    const Tensor& own = positions.local();
    own.device().Run(kernels::Iota{0, 1, positions.box().offset[0], own});
  }
  return IndexSelect(internal::Unsplit(x, dim), dim, Remainder(positions, x.size(dim)));
}

}  // namespace

DTensor Repeat(const DTensor& x, const Dims& repeats) {
  if (repeats.size() < x.ndim()) {
    Fail("repeat: {} has fewer counts than {} has dims", repeats, x.spec());
  }
  DTensor result = Cast(x, x.dtype());
  while (result.ndim() < repeats.size()) result = Unsqueeze(result, 0);
  __int128_t elements = 1;
  for (int dim = 0; dim < repeats.size(); ++dim) {
    if (repeats[dim] < 0) Fail("repeat: {} has a negative count, for {}", repeats, x.spec());
    constexpr __int128_t kMost = int64_t{1} << 56;
    const __int128_t size = __int128_t{result.size(dim)} * repeats[dim];
    if (size > kMost || (elements *= std::max<__int128_t>(size, 1)) > kMost) {
      Fail("repeat: {} copies of {} would have over 2^56 elements", repeats, x.spec());
    }
  }
  // The split dims go first, while there is least to move.
  for (const bool split : {true, false}) {
    for (int dim = 0; dim < repeats.size(); ++dim) {
      const int own = dim - (repeats.size() - x.ndim());
      const bool is_split = own >= 0 && !x.spec().AxesOf(own).empty();
      if (is_split != split || repeats[dim] == 1 || result.size(dim) == 0) continue;
      result = split ? RepeatSplitDim(result, dim, repeats[dim])
                     : Apply(RepeatOp{dim, repeats[dim]}, result);
    }
  }
  return result;
}

}  // namespace weft
