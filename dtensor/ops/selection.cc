// The element-wise ops that choose among their operands: Where, MaskedFill and Clamp.

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/where.h"

namespace weft {
namespace {

using internal::AsTensor;
using kernels::BinaryFn;

// The gradient of input `i`, which gets `dy` wherever `chosen` holds.
DTensor GradWhere(const GradCall& call, int i, const DTensor& chosen, const DTensor& dy) {
  return internal::SumTo(Where(chosen, dy, 0), call.in_spec(i).shape());
}

struct WhereOp {
  static constexpr std::string_view kName = "where";

  Rule MakeRule(Specs in) const {
    if (in[0].dtype() != DType::kBool) Fail("the condition must be bool");
    return internal::PointwiseRule(in).Moves({1, 2}).OutputDType(in[1].dtype());
  }

  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Where{shards.in(0), shards.in(1), shards.in(2), shards.out()});
  }

  Saves saves() const { return Saves::Input(0); }

  DTensors Grad(const GradCall& call) const {
    DTensors grads(3);
    if (call.wanted(1)) grads[1] = GradWhere(call, 1, call.in(0), call.dy());
    if (call.wanted(2)) grads[2] = GradWhere(call, 2, LogicalNot(call.in(0)), call.dy());
    return grads;
  }
};

// The inputs are x and then the bounds that it has.
struct ClampOp {
  bool has_min, has_max;
  bool numbers;  // Otherwise it has both bounds.

  static constexpr std::string_view kName = "clamp";

  Rule MakeRule(Specs in) const { return internal::PointwiseRule(in); }

  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Binary{has_min ? BinaryFn::kMaximum : BinaryFn::kMinimum,
                                        shards.in(0), shards.in(1), shards.out()});
    if (has_min && has_max) {
      shards.device().Run(
          kernels::Binary{BinaryFn::kMinimum, shards.out(), shards.in(2), shards.out()});
    }
  }

  DTensors Grad(const GradCall& call) const {
    const DTensor x = call.in(0);
    const DTensor& dy = call.dy();
    if (numbers) {
      DTensor inside = has_min ? x > call.in(1) : x < call.in(1);
      if (has_min && has_max) inside = LogicalAnd(inside, x < call.in(2));
      return {GradWhere(call, 0, inside, dy)};
    }
    const DTensor min = call.in(1), max = call.in(2);
    const DTensor at_min = LogicalAnd(Eq(x, min), min < max);
    const DTensor at_max = LogicalAnd(Eq(x, max), min < max);
    const DTensor share = Where(LogicalOr(at_min, at_max), dy / 2, dy);
    DTensors grads(3);
    if (call.wanted(0)) {
      grads[0] = GradWhere(call, 0, LogicalNot(LogicalOr(x<min, x> max)), share);
    }
    if (call.wanted(1)) {
      grads[1] = GradWhere(call, 1, LogicalOr(LogicalAnd(x < min, min <= max), at_min), share);
    }
    if (call.wanted(2)) {
      grads[2] = GradWhere(call, 2, LogicalOr(LogicalOr(x > max, max < min), at_max), share);
    }
    return grads;
  }
};

}  // namespace

DTensor Where(const DTensor& condition, const Operand& a, const Operand& b) {
  const DType dtype = internal::ResultType({&a, &b});
  return Apply(WhereOp{}, condition, AsTensor(a, dtype, condition), AsTensor(b, dtype, condition));
}

DTensor MaskedFill(const DTensor& x, const DTensor& mask, const Operand& value) {
  if (mask.dtype() != DType::kBool) Fail("masked_fill: the mask must be bool, not {}", mask.spec());
  for (int dim = -1; dim >= -std::min(x.ndim(), mask.ndim()); --dim) {
    if (x.size(dim) != mask.size(dim) && x.size(dim) != 1 && mask.size(dim) != 1) {
      Fail("masked_fill: the mask, {}, does not broadcast with {}", mask.spec(), x.spec());
    }
  }
  if (!value.is_tensor()) {
    internal::CheckFits("masked_fill", value.scalar(), x.dtype());
  } else if (value.tensor().ndim() != 0) {
    Fail("masked_fill: the value must have no dims, unlike {}", value.tensor().spec());
  }
  return Where(mask, AsTensor(value, x.dtype(), x), x);
}

DTensor Clamp(const DTensor& x, const std::optional<Operand>& min,
              const std::optional<Operand>& max) {
  if (!min && !max) Fail("clamp: give a min or a max for {}", x.spec());
  const bool numbers = !(min && min->is_tensor()) && !(max && max->is_tensor());
  if (!numbers && !(min && max)) return min ? Maximum(x, *min) : Minimum(x, *max);
  const Operand input = x;
  const DType dtype = internal::ResultType({&input, min ? &*min : nullptr, max ? &*max : nullptr});
  DTensors inputs = {Cast(x, dtype)};
  if (min) inputs.push_back(AsTensor(*min, dtype, x));
  if (max) inputs.push_back(AsTensor(*max, dtype, x));
  return ApplyAll(ClampOp{min.has_value(), max.has_value(), numbers}, inputs)[0];
}

void ClampInPlace(DTensor& target, const std::optional<Operand>& min,
                  const std::optional<Operand>& max) {
  internal::StoreResult("clamp", target, Clamp(target, min, max));
}

}  // namespace weft
