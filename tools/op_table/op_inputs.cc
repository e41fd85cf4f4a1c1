#include "weft/tools/op_table/op_inputs.h"

#include <cmath>
#include <limits>
#include <memory>
#include <span>
#include <type_traits>

#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"

namespace weft::op_table {
namespace {

using internal::Context;
using kernels::Distribution;

DTensor DrawReals(World& world, const Spec& spec, Distribution distribution) {
  return internal::Draw(world, spec.Reduced().With(DType::kF64), distribution);
}

// A rank's place among those that hold parts of the same elements.
struct Holder {
  int64_t place = 0, count = 1;
  int64_t averaged = 1;  // How many of them an average divides by.
  ReduceOp op = ReduceOp::kSum;
};

Holder HolderOf(const Spec& spec, int rank) {
  Holder holder;
  const Dims coordinate = spec.mesh().CoordinateOf(rank);
  for (int axis = 0; axis < coordinate.size(); ++axis) {
    if (!spec.placement(axis).is_partial()) continue;
    const int size = spec.mesh().size(axis);
    holder.place = holder.place * size + coordinate[axis];
    holder.count *= size;
    holder.op = spec.placement(axis).op();
    if (holder.op == ReduceOp::kAvg) holder.averaged *= size;
  }
  return holder;
}

// One holder of element i has a major part, the next has the rest, and any others have none. A
// float's major part is within a factor of 2 of it, which makes the rest exact.
template <typename T>
T PartOfSum(T value, int64_t i, const Holder& holder) {
  const int64_t turn = (holder.place + i) % holder.count;
  if constexpr (std::is_integral_v<T>) {
    const auto rest = static_cast<T>((value > 0 ? 1 : -1) * (1 + i % 3));
    return turn == 0 ? static_cast<T>(value - rest) : turn == 1 ? rest : T{};
  } else {
    using Wide = std::conditional_t<sizeof(T) == 2, float, T>;
    const Wide whole = static_cast<Wide>(value) * static_cast<Wide>(holder.averaged);
    const Wide major = T(whole * (i % 3 == 0 ? Wide{1.375} : Wide{0.625}));
    if (!std::isfinite(major)) return holder.averaged > 1 || turn == 0 ? value : T(Wide{0});
    return T(turn == 0 ? major : turn == 1 ? whole - major : Wide{0});
  }
}

// One holder of element i has it, and the others something that loses to it.
template <typename T>
T PartOfExtreme(T value, int64_t i, const Holder& holder) {
  const int64_t turn = (holder.place + i) % holder.count;
  const int64_t change = holder.op == ReduceOp::kMax ? -turn : turn;
  if constexpr (std::is_same_v<T, bool>) {
    return turn == 0 ? value : holder.op == ReduceOp::kMin;
  } else if constexpr (std::is_integral_v<T>) {
    T part = 0;
    return __builtin_add_overflow(value, change, &part) ? value : part;
  } else {
    using Wide = std::conditional_t<sizeof(T) == 2, float, T>;
    return turn == 0 ? value : T(static_cast<Wide>(value) + static_cast<Wide>(change));
  }
}

}  // namespace

DTensor RandomValues(World& world, const Spec& spec) {
  const DTensor normal = DrawReals(world, spec, Distribution::kNormal);
  if (spec.dtype() == DType::kBool) return normal > 0;
  return Cast(IsFloat(spec.dtype()) ? normal : normal * 4, spec.dtype());
}

DTensor RandomPositions(World& world, const Spec& spec, int64_t bound) {
  return Cast(DrawReals(world, spec, Distribution::kUniform) * bound, spec.dtype());
}

DTensor SpreadUnequally(const DTensor& x, const Spec& to) {
  Context& context = Context::Of(x);
  if (!x.has_local()) return context.Make(to, {});
  const Tensor& local = x.local();
  const Holder holder = HolderOf(to, context.rank());
  if (holder.count == 1) return context.Make(to, local);
  return VisitDType(x.dtype(), [&]<typename T>(T) {
    const auto parts = std::make_unique<T[]>(local.elements());
    local.ToHost(parts.get());
    for (int64_t i = 0; i < local.elements(); ++i) {
      parts[i] =
          IsLinear(holder.op) ? PartOfSum(parts[i], i, holder) : PartOfExtreme(parts[i], i, holder);
    }
    return context.Make(to,
                        Tensor::FromHost(local.device(), parts.get(), local.shape(), x.dtype()));
  });
}

}  // namespace weft::op_table
