#include "weft/dtensor/ops/pointwise.h"

#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/reshard.h"

namespace weft::internal {
namespace {

int KindOf(DType dtype) { return IsFloat(dtype) ? 2 : IsInteger(dtype) ? 1 : 0; }

}  // namespace

Rule PointwiseRule(Specs in) {
  Shape shape;
  for (const Spec& spec : in) shape = BroadcastShapes(shape, spec.shape());
  std::vector<std::string> inputs;
  for (const Spec& spec : in) inputs.push_back(Rule::Broadcast(spec.shape(), shape));
  return Rule(std::move(inputs), {Rule::Factors(shape.size())});
}

DType ResultType(std::initializer_list<const Operand*> operands) {
  std::array<std::optional<DType>, 3> tiers;  // Tensors with dims, 0-d tensors, numbers.
  for (const Operand* operand : operands) {
    if (operand == nullptr) continue;
    int tier = 2;
    DType dtype = IsFloat(operand->scalar().dtype()) ? DType::kF32 : operand->scalar().dtype();
    if (operand->is_tensor()) {
      tier = operand->tensor().ndim() == 0 ? 1 : 0;
      dtype = operand->tensor().dtype();
    }
    tiers[tier] = Promote(tiers[tier].value_or(dtype), dtype);
  }
  DType result = DType::kBool;
  for (const std::optional<DType>& dtype : tiers) {
    if (dtype && KindOf(*dtype) > KindOf(result)) result = *dtype;
  }
  return result;
}

DTensor AsFloat(const DTensor& x) { return IsFloat(x.dtype()) ? x : Cast(x, DType::kF32); }

DTensor AsTensor(const Operand& operand, DType dtype, const DTensor& beside) {
  if (operand.is_tensor()) return Cast(operand.tensor(), dtype);
  const Spec spec(beside.mesh(), {}, Placements(beside.mesh().ndim(), Replicate()), dtype,
                  beside.spec().device());
  return Context::Of(beside).Constant(spec, operand.scalar());
}

bool BroadcastsTo(const Shape& from, const Shape& to) {
  const int added = to.size() - from.size();
  bool fits = added >= 0;
  for (int dim = 0; fits && dim < from.size(); ++dim) {
    fits = from[dim] == 1 || from[dim] == to[added + dim];
  }
  return fits;
}

void CheckFits(std::string_view op, Scalar number, DType dtype) {
  const auto value = number.as<double>();
  bool fits = true;
  if (IsFloat(dtype)) {
    const auto stored = [&]<typename T>(T) { return static_cast<double>(number.as<T>()); };
    fits = !std::isfinite(value) || std::isfinite(VisitDType(dtype, stored));
  } else if (dtype == DType::kI32) {
    fits = value >= -0x1p31 && value < 0x1p31;
  } else if (dtype == DType::kI64 && IsFloat(number.dtype())) {
    fits = value >= -0x1p63 && value < 0x1p63;
  }
  if (!fits) Fail("{}: the number {} is outside the range of {}", op, value, dtype);
}

DTensor ZeroGrad(const DTensor& beside, const Spec& spec) {
  return Context::Of(beside).Constant(GradSpec(spec), 0);
}

void StoreResult(std::string_view op, DTensor& target, const DTensor& result) {
  if (result.shape() != target.shape()) {
    Fail("{}: a result of shape {} does not fit the target, {}", op, result.shape(), target.spec());
  }
  if (KindOf(result.dtype()) > KindOf(target.dtype())) {
    Fail("{}: a result of dtype {} cannot be stored in {}", op, result.dtype(), target.spec());
  }
  Assign(target, Cast(result, target.dtype()), op);
}

}  // namespace weft::internal
