// The element-wise functions that run the Special kernel.

#include "weft/kernels/builtin/special.h"

#include <cmath>
#include <numbers>

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/pointwise.h"

namespace weft {
namespace {

using kernels::SpecialFn;

struct SpecialOp {
  SpecialFn fn;
  Runtime<double> beta, threshold;

  std::string_view name() const {
    static constexpr std::string_view kNames[] = {
        "log1p", "expm1", "erf", "floor", "round", "softplus", "softplus_backward"};
    return kNames[static_cast<int>(fn)];
  }
  bool rounds() const { return fn == SpecialFn::kFloor || fn == SpecialFn::kRound; }

  Rule MakeRule(Specs in) const {
    if (in[0].dtype() == DType::kBool) Fail("it is not defined for bool");
    return internal::PointwiseRule(in);
  }

  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Special{fn, shards.in(0), shards.out(), *beta, *threshold});
  }

  Saves saves() const { return rounds() ? Saves::Nothing() : Saves::Input(0); }

  DTensors Grad(const GradCall& call) const {
    const DTensor& dy = call.dy();
    if (rounds()) return {internal::ZeroGrad(dy, call.in_spec(0))};
    const DTensor x = call.in(0);
    switch (fn) {
      case SpecialFn::kLog1p:
        return {dy / (1 + x)};
      case SpecialFn::kExpm1:
        // The output plus 1 would have no digits left for a very negative x.
        return {dy * Exp(x)};
      case SpecialFn::kErf: {
        // The exponential would magnify the rounding of a 16-bit square.
        const DTensor wide = Cast(x, Widened(x.dtype()));
        return {dy * Cast(2 * std::numbers::inv_sqrtpi * Exp(-(wide * wide)), x.dtype())};
      }
      case SpecialFn::kSoftplus:
        return {dy * Apply(SpecialOp{SpecialFn::kSoftplusSlope, beta, threshold}, x)};
      default:
        Fail("{} has no gradient", name());
    }
  }
};

DTensor OnFloats(SpecialFn fn, const DTensor& x) {
  return Apply(SpecialOp{fn}, internal::AsFloat(x));
}

DTensor ToWholeNumbers(SpecialFn fn, const DTensor& x) {
  return IsInteger(x.dtype()) ? Clone(x) : Apply(SpecialOp{fn}, x);
}

}  // namespace

DTensor Log1p(const DTensor& x) { return OnFloats(SpecialFn::kLog1p, x); }
DTensor Expm1(const DTensor& x) { return OnFloats(SpecialFn::kExpm1, x); }
DTensor Erf(const DTensor& x) { return OnFloats(SpecialFn::kErf, x); }
DTensor Floor(const DTensor& x) { return ToWholeNumbers(SpecialFn::kFloor, x); }
DTensor Round(const DTensor& x) { return ToWholeNumbers(SpecialFn::kRound, x); }

DTensor Softplus(const DTensor& x, double beta, double threshold) {
  if (beta == 0 || !std::isfinite(beta)) {
    Fail("softplus: beta must be finite and not 0, but is {}, for {}", beta, x.spec());
  }
  if (std::isnan(threshold)) Fail("softplus: the threshold is NaN, for {}", x.spec());
  return Apply(SpecialOp{SpecialFn::kSoftplus, {beta}, {threshold}}, internal::AsFloat(x));
}

}  // namespace weft
