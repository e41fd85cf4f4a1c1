// Prod and Cumprod. Over split dims, the ranks exchange a summary of each line of their shards.

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <vector>

#include "weft/dtensor/context.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/running_product.h"

namespace weft {
namespace {

using kernels::ProductResult;

// Runs the RunningProduct kernel along the dims from `first` to `end`, as if they were one. Its
// inputs are x and, in a gradient, the weights and then the addends. Several split dims are walked
// shard by shard, which is not row-major order; only Prod has several, and any order suits it.
struct RunningProductOp {
  int first, end;
  ProductResult result;
  bool reverse;

  std::string_view name() const { return result == ProductResult::kLast ? "prod" : "cumprod"; }
  internal::DimSet dims() const { return internal::Only(end) - internal::Only(first); }

  Rule MakeRule(Specs in) const {
    const std::string all = Rule::Factors(in[0].ndim());
    std::string out = all;
    if (result == ProductResult::kLast) out.replace(first, end - first, end - first, '_');
    return Rule(std::vector(in.size(), all), {out}).Decomposes(all.substr(first, end - first));
  }

  Tensor Lines(const Tensor& shard) const { return internal::AroundDims(shard, first, end); }

  // `in` holds the inputs' Lines, and is undefined where the op has no such input.
  void RunKernel(const std::array<Tensor, 3>& in, const Tensor& carried, ProductResult wanted,
                 const Tensor& out) const {
    out.device().Run(
        kernels::RunningProduct{in[0], in[2], in[1], carried, reverse, wanted, Lines(out)});
  }

  void Run(const Shards& shards) const {
    std::array<Tensor, 3> lines;
    for (int i = 0; i < shards.input_count(); ++i) lines[i] = Lines(shards.in(i));
    RunKernel(lines, {}, result, shards.out());
  }

  // Each shard starts from the summaries of those before it, or for Prod from those of all.
  DTensors Decompose(Inputs in, Specs out) const {
    const bool total = result == ProductResult::kLast;
    const Spec& layout = total ? in[0].spec() : out[0];
    std::array<Tensor, 3> lines;
    DTensor x;
    for (size_t i = 0; i < in.size(); ++i) {
      const DTensor input = in[i].Redistribute(layout);
      if (i == 0) x = input;
      if (input.has_local()) lines[i] = Lines(input.local());
    }
    const DType dtype = kernels::SummaryDType(x.dtype());
    const int words = kernels::SummaryWords(x.dtype(), /*has_addends=*/in.size() == 3);
    const DTensor places = internal::PlacesPerShard(x, dims(), 1, dtype);
    const DTensor own = internal::PlacesPerShard(places, internal::Only(end - 1), words, dtype);
    if (x.has_local()) RunKernel(lines, {}, ProductResult::kSummary, own.local());
    Spec whole = own.spec();
    for (int dim = first; dim < end; ++dim) whole = internal::Unsplit(whole, dim);
    const DTensor all = own.Redistribute(whole);

    const DTensor y = internal::Context::Of(x).Empty(out[0]);
    if (!x.has_local()) return {y};
    Tensor carried = Lines(all.local());
    if (total) {
      lines[0] = lines[0].Narrow(1, 0, 0);
    } else {
      int64_t place = 0;
      for (int dim = first; dim < end; ++dim) {
        place = place * places.size(dim) + places.box().offset[dim];
      }
      const int64_t start = reverse ? (place + 1) * words : 0;
      carried = carried.Narrow(1, start, reverse ? carried.size(1) - start : place * words);
    }
    RunKernel(lines, carried.Contiguous(), result, y.local());
    return {y};
  }

  // The slope in x[i] is the product of the elements before i, times what follows from those after.
  DTensors Grad(const GradCall& call) const {
    const DTensor x = call.in(0);
    const RunningProductOp forwards = {first, end, ProductResult::kExclusive, false};
    const RunningProductOp backwards = {first, end, ProductResult::kExclusive, true};
    const DTensor before = Apply(forwards, x);
    if (result == ProductResult::kInclusive) return {Apply(backwards, x, before, call.dy())};
    const DTensor dy = internal::ReducedDims::Of(dims(), true).Against(x.spec(), call.dy());
    return {dy * Apply(backwards, x, before)};
  }
};

DType ProductDType(const DTensor& x) { return IsFloat(x.dtype()) ? x.dtype() : DType::kI64; }

// Returns `x` in a dtype that the kernel takes.
DTensor AsFactors(std::string_view op, const DTensor& x) {
  return Cast(internal::ReducedOnce(op, x), Widened(ProductDType(x)));
}

}  // namespace

DTensor Prod(const DTensor& x, const Dims& dims, bool keepdim) {
  const internal::DimSet reduced = internal::CheckDims("prod", x, dims);
  if (reduced == 0) return Clone(Cast(x, ProductDType(x)));
  const int count = std::popcount(reduced);
  int first = std::countr_zero(reduced);
  DTensor y = AsFactors("prod", x);
  if (reduced >> first != internal::Only(count) - 1) {
    // The reduced dims are not neighbours, so they are moved to the end.
    Dims others, moved;
    for (int dim = 0; dim < x.ndim(); ++dim) {
      (internal::Has(reduced, dim) ? moved : others).push_back(dim);
    }
    y = Permute(y, others.Then(moved));
    first = others.size();
  }
  const RunningProductOp op = {first, first + count, ProductResult::kLast, false};
  y = internal::ReducedDims::Of(op.dims(), false).Drop(Apply(op, y));
  for (int dim = 0; keepdim && dim < x.ndim(); ++dim) {
    if (internal::Has(reduced, dim)) y = Unsqueeze(y, dim);
  }
  return Cast(y, ProductDType(x));
}

DTensor Cumprod(const DTensor& x, int dim) {
  dim = internal::CheckDim("cumprod", x, dim, std::max(x.ndim(), 1));
  if (x.ndim() == 0) return Clone(Cast(x, ProductDType(x)));
  const RunningProductOp op = {dim, dim + 1, ProductResult::kInclusive, false};
  return Cast(Apply(op, AsFactors("cumprod", x)), ProductDType(x));
}

}  // namespace weft
