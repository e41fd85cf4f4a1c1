#include "weft/dtensor/ops/reductions.h"

#include <bit>
#include <cmath>
#include <limits>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/sums.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/cumsum.h"
#include "weft/kernels/builtin/reduce.h"

namespace weft {
namespace {

using internal::AroundDim;
using internal::CheckDims;
using internal::DimSet;
using internal::Has;
using internal::ReducedDims;
using internal::ReducedOnce;
using internal::Settled;
using kernels::ReduceFn;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Reduces `dims` of a shard into `out`, which is contiguous.
void ReduceShard(ReduceFn fn, const Tensor& x, DimSet dims, double scale, const Tensor& out) {
  const int count = std::popcount(dims);
  int first = dims == 0 ? 0 : std::countr_zero(dims);
  Tensor rows = x;
  if (dims >> first != internal::Only(count) - 1) {
    // The reduced dims are not neighbours, so they are moved to the end.
    Dims others, reduced;
    for (int dim = 0; dim < x.ndim(); ++dim) (Has(dims, dim) ? reduced : others).push_back(dim);
    rows = x.Permute(others.Then(reduced));
    first = others.size();
  }
  rows = internal::AroundDims(rows, first, first + count);
  out.device().Run(kernels::Reduce{fn, rows, scale, out.Reshape({rows.size(0), rows.size(2)})});
}

Rule ReductionRule(const Spec& x, const ReducedDims& dims) {
  return Rule({Rule::Factors(x.ndim())}, std::vector{dims.ResultFactors(x.ndim())});
}

void RequireFloat(std::string_view op, const DTensor& x) {
  if (!IsFloat(x.dtype())) Fail("{}: it needs a float tensor, not {}", op, x.spec());
}

struct SumOp {
  ReducedDims dims;
  bool mean;

  std::string_view name() const { return mean ? "mean" : "sum"; }

  Rule MakeRule(Specs in) const {
    return ReductionRule(in[0], dims).Reduces(dims.Factors(in[0].ndim())).Linear({0});
  }

  // The count is the whole tensor's, so that uneven shards' means add up.
  double Scale(const Spec& x) const {
    return mean ? 1 / static_cast<double>(dims.Count(x.shape())) : 1;
  }

  void Run(const Shards& shards) const {
    ReduceShard(ReduceFn::kSum, shards.in(0), dims.removed, Scale(shards.in_spec(0)), shards.out());
  }

  DTensors Exact(Inputs in, Specs out) const {
    return {internal::exact::Sum(name(), in[0], dims.removed, Scale(in[0].spec()), out[0])};
  }

  Saves saves() const { return Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    const Spec& x = call.in_spec(0);
    return {Expand(dims.Against(x, mean ? call.dy() * Scale(x) : call.dy()), x.shape())};
  }
};

// Its result has the Widened dtype.
struct SumSquaresOp {
  ReducedDims dims;

  static constexpr std::string_view kName = "sum_squares";

  Rule MakeRule(Specs in) const {
    return ReductionRule(in[0], dims)
        .Reduces(dims.Factors(in[0].ndim()))
        .OutputDType(Widened(in[0].dtype()));
  }

  void Run(const Shards& shards) const {
    ReduceShard(ReduceFn::kSumSquares, shards.in(0), dims.removed, 1, shards.out());
  }

  DTensors Exact(Inputs in, Specs out) const {
    return {internal::exact::SumSquares(kName, in[0], dims.removed, out[0])};
  }

  DTensors Grad(const GradCall& call) const {
    const DTensor x = call.in(0);
    const DTensor dx = dims.Against(x.spec(), 2 * call.dy()) * Cast(x, call.dy().dtype());
    return {internal::CastParts(dx, x.dtype())};
  }
};

struct ExtremeOp {
  ReducedDims dims;
  bool largest;
  bool logical;  // It is Any or All, which have an answer for no elements.

  std::string_view name() const {
    if (logical) return largest ? "any" : "all";
    return largest ? "amax" : "amin";
  }

  Rule MakeRule(Specs in) const {
    if (!logical && dims.Count(in[0].shape()) == 0) Fail("a reduced dim is empty");
    const ReduceOp op = largest ? ReduceOp::kMax : ReduceOp::kMin;
    return ReductionRule(in[0], dims).Reduces(dims.Factors(in[0].ndim()), op).Keeps({0}, op);
  }

  void Run(const Shards& shards) const {
    ReduceShard(largest ? ReduceFn::kMax : ReduceFn::kMin, shards.in(0), dims.removed, 1,
                shards.out());
  }

  Saves saves() const { return Saves::Input(0) | Saves::Outputs(); }

  DTensors Grad(const GradCall& call) const {
    const DTensor x = call.in(0);
    const DTensor extreme = Eq(x, dims.Against(x.spec(), Settled(call.out())));
    const DTensor hits = Cast(extreme, Widened(x.dtype()));
    const DTensor ties = Settled(Apply(SumOp{ReducedDims::Of(dims.removed, true), false}, hits));
    return {dims.Against(x.spec(), call.dy()) * Cast(hits / ties, x.dtype())};
  }
};

struct LogSumExpOp {
  ReducedDims dims;

  static constexpr std::string_view kName = "logsumexp";

  Rule MakeRule(Specs in) const {
    return ReductionRule(in[0], dims).Decomposes(dims.Factors(in[0].ndim()));
  }

  void Run(const Shards& shards) const {
    ReduceShard(ReduceFn::kLogSumExp, shards.in(0), dims.removed, 1, shards.out());
  }

  DTensors Decompose(Inputs in, Specs) const {
    const DTensor& x = in[0];
    const DTensor parts = internal::PlacesPerShard(x, dims.removed, 1, Widened(x.dtype()));
    if (x.has_local()) ReduceShard(ReduceFn::kLogSumExp, x.local(), dims.removed, 1, parts.local());
    const ReducedDims kept = ReducedDims::Of(dims.removed, true);
    const DTensor largest = Settled(Apply(ExtremeOp{kept, true, false}, parts));
    const DTensor shift = Where(Eq(Abs(largest), kInfinity), 0, largest);
    const DTensor sum = Settled(Apply(SumOp{kept, false}, Exp(parts - shift)));
    return {dims.Drop(Cast(Log(sum) + shift, x.dtype()))};
  }

  DTensors Exact(Inputs in, Specs out) const {
    return {internal::exact::LogSumExp(kName, in[0], dims.removed, out[0])};
  }

  Saves saves() const { return Saves::Input(0) | Saves::Outputs(); }

  DTensors Grad(const GradCall& call) const {
    const Spec& x = call.in_spec(0);
    return {dims.Against(x, call.dy()) * Exp(call.in(0) - dims.Against(x, call.out()))};
  }
};

struct CumsumOp {
  int dim;
  bool reverse;

  static constexpr std::string_view kName = "cumsum";

  Rule MakeRule(Specs in) const {
    const std::string factor = Rule::Factors(in[0].ndim()).substr(dim, 1);
    return internal::PointwiseRule(in).Decomposes(factor).Linear({0});
  }

  void Run(const Shards& shards) const {
    shards.device().Run(
        kernels::Cumsum{AroundDim(shards.in(0), dim), reverse, AroundDim(shards.out(), dim)});
  }

  // Each shard adds the totals of those before it to its own running sums.
  DTensors Decompose(Inputs in, Specs) const {
    const DTensor& x = in[0];
    const DimSet along = internal::Only(dim);
    const DType wide = Widened(x.dtype());
    const DTensor totals = internal::PlacesPerShard(x, along, 1, wide);
    if (x.has_local()) ReduceShard(ReduceFn::kSum, x.local(), along, 1, totals.local());
    const DTensor all_totals = internal::Unsplit(totals, dim);
    if (!x.has_local()) return {internal::Context::Of(x).Empty(x.spec())};

    Device& device = x.local().device();
    const int64_t place = totals.box().offset[dim];
    const Tensor before = all_totals.local().Narrow(dim, reverse ? place + 1 : 0,
                                                    reverse ? totals.size(dim) - place - 1 : place);
    const Tensor carried = Tensor::Empty(device, totals.local().shape(), wide);
    ReduceShard(ReduceFn::kSum, before, along, 1, carried);
    const Tensor sums = Tensor::Empty(device, x.local().shape(), wide);
    device.Run(
        kernels::Cumsum{AroundDim(x.local().Cast(wide), dim), reverse, AroundDim(sums, dim)});
    device.Run(kernels::Binary{kernels::BinaryFn::kAdd, sums, carried, sums});
    return {internal::Context::Of(x).Make(x.spec(), sums.Cast(x.dtype()))};
  }

  Saves saves() const { return Saves::Nothing(); }
  DTensors Grad(const GradCall& call) const { return {Apply(CumsumOp{dim, !reverse}, call.dy())}; }
};

ReducedDims Reduced(std::string_view op, const DTensor& x, const Dims& dims, bool keepdim) {
  return ReducedDims::Of(CheckDims(op, x, dims), keepdim);
}

DTensor Summable(const DTensor& x) { return IsFloat(x.dtype()) ? x : Cast(x, DType::kI64); }

// Returns x^p for x >= 0. Its gradient at 0 is 0, even where the slope there is infinite.
DTensor PowFlatAtZero(const DTensor& x, double p) {
  if (p >= 1) return Pow(x, p);
  const DTensor zero = Eq(x, 0);
  const DTensor base = Where(zero, 1, x);
  return Where(zero, std::pow(0.0, p), p == 0.5 ? Sqrt(base) : Pow(base, p));
}

}  // namespace

DTensor Sum(const DTensor& x, const Dims& dims, bool keepdim) {
  return Apply(SumOp{Reduced("sum", x, dims, keepdim), false}, Summable(x));
}

DTensor Mean(const DTensor& x, const Dims& dims, bool keepdim) {
  RequireFloat("mean", x);
  return Apply(SumOp{Reduced("mean", x, dims, keepdim), true}, x);
}

DTensor Amax(const DTensor& x, const Dims& dims, bool keepdim) {
  return Apply(ExtremeOp{Reduced("amax", x, dims, keepdim), true, false}, x);
}

DTensor Amin(const DTensor& x, const Dims& dims, bool keepdim) {
  return Apply(ExtremeOp{Reduced("amin", x, dims, keepdim), false, false}, x);
}

DTensor Any(const DTensor& x, const Dims& dims, bool keepdim) {
  return Apply(ExtremeOp{Reduced("any", x, dims, keepdim), true, true}, Cast(x, DType::kBool));
}

DTensor All(const DTensor& x, const Dims& dims, bool keepdim) {
  return Apply(ExtremeOp{Reduced("all", x, dims, keepdim), false, true}, Cast(x, DType::kBool));
}

DTensor Var(const DTensor& x, const Dims& dims, bool keepdim, double correction) {
  RequireFloat("var", x);
  const ReducedDims reduced = Reduced("var", x, dims, keepdim);
  const DTensor wide = Cast(ReducedOnce("var", x), Widened(x.dtype()));
  // The deviations sum to zero, so no gradient flows through the mean.
  const DTensor mean = Settled(Mean(wide.Detach(), dims, /*keepdim=*/true));
  const DTensor squares = Settled(Apply(SumSquaresOp{reduced}, wide - mean));
  const auto count = static_cast<double>(reduced.Count(x.shape()));
  return Cast(squares / std::max(count - correction, 0.0), x.dtype());
}

DTensor Norm(const DTensor& x, double p, const Dims& dims, bool keepdim) {
  RequireFloat("norm", x);
  const ReducedDims reduced = Reduced("norm", x, dims, keepdim);
  if (std::isnan(p)) Fail("norm: p is NaN, for {}", x.spec());
  if ((p < 0 || std::isinf(p)) && reduced.Count(x.shape()) == 0) {
    Fail("norm: with p = {} a reduced dim must not be empty, as in {}", p, x.spec());
  }
  const DTensor input = ReducedOnce("norm", x);
  if (std::isinf(p)) return Apply(ExtremeOp{reduced, p > 0, false}, Abs(input));
  if (p == 1) return Sum(Abs(input), dims, keepdim);
  if (p == 0) return Cast(Settled(Sum(Ne(input, 0), dims, keepdim)), x.dtype());
  const DTensor sum =
      p == 2 ? Apply(SumSquaresOp{reduced}, input)
             : Sum(PowFlatAtZero(Abs(Cast(input, Widened(x.dtype()))), p), dims, keepdim);
  return Cast(PowFlatAtZero(Settled(sum), 1 / p), x.dtype());
}

DTensor LogSumExp(const DTensor& x, const Dims& dims, bool keepdim) {
  return Apply(LogSumExpOp{Reduced("logsumexp", x, dims, keepdim)}, internal::AsFloat(x));
}

DTensor Cumsum(const DTensor& x, int dim) {
  dim = internal::CheckDim("cumsum", x, dim, std::max(x.ndim(), 1));
  return x.ndim() == 0 ? Clone(Summable(x)) : Apply(CumsumOp{dim, false}, Summable(x));
}

DTensor internal::SumTo(const DTensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int added = x.ndim() - shape.size();
  ReducedDims dims = {Only(added) - 1, 0};
  for (int dim = added; dim < x.ndim(); ++dim) {
    if (shape[dim - added] != x.shape()[dim]) dims.kept |= Only(dim);
  }
  dims.removed |= dims.kept;
  return Apply(SumOp{dims, false}, x);
}

}  // namespace weft
