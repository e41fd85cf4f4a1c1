// Division that rounds down, and its remainder.

#include "weft/kernels/builtin/floor_division.h"

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shard_statistics.h"

namespace weft {
namespace {

struct FloorDivisionOp {
  bool remainder;

  std::string_view name() const { return remainder ? "remainder" : "floor_divide"; }

  Rule MakeRule(Specs in) const {
    if (in[0].dtype() == DType::kBool) Fail("it is not defined for bool");
    return internal::PointwiseRule(in);
  }

  void Run(const Shards& shards) const {
    shards.device().Run(
        kernels::FloorDivision{remainder, shards.in(0), shards.in(1).Contiguous(), shards.out()});
  }

  Saves saves() const { return remainder ? Saves::AllInputs() : Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    const DTensor& dy = call.dy();
    DTensors grads(2);
    for (int i = 0; i < 2; ++i) {
      if (!call.wanted(i)) continue;
      const Spec& input = call.in_spec(i);
      grads[i] = !remainder
                     ? internal::ZeroGrad(dy, input)
                     : internal::SumTo(i == 0 ? dy : dy * -FloorDivide(call.in(0), call.in(1)),
                                       input.shape());
    }
    return grads;
  }
};

DTensor DivideDown(const FloorDivisionOp& op, const Operand& a, const Operand& b) {
  if (!a.is_tensor() && !b.is_tensor()) Fail("{}: one operand must be a tensor", op.name());
  const DTensor& beside = (a.is_tensor() ? a : b).tensor();
  const DType dtype = internal::ResultType({&a, &b});
  if (IsInteger(dtype) && !b.is_tensor() && b.scalar().as<int64_t>() == 0) {
    Fail("{}: the integers of {} cannot be divided by 0", op.name(), beside.spec());
  }
  // The kernel takes no 16-bit floats. A number is not rounded to one, as in all arithmetic.
  const DType wide = Widened(dtype);
  const auto widened = [&](const Operand& operand) {
    if (operand.is_tensor()) {
      return Cast(Cast(internal::ReducedOnce(op.name(), operand.tensor()), dtype), wide);
    }
    if (IsInteger(dtype)) internal::CheckFits(op.name(), operand.scalar(), dtype);
    return internal::AsTensor(operand, wide, beside);
  };
  const DTensor dividend = widened(a), divisor = widened(b);
  return Cast(Apply(op, dividend, divisor), dtype);
}

}  // namespace

DTensor FloorDivide(const Operand& a, const Operand& b) {
  return DivideDown({.remainder = false}, a, b);
}

DTensor Remainder(const Operand& a, const Operand& b) {
  return DivideDown({.remainder = true}, a, b);
}

}  // namespace weft
