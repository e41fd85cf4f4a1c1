#include "weft/dtensor/ops/creation.h"

#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/axes.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/iota.h"
#include "weft/kernels/builtin/random.h"

namespace weft {
namespace {

using internal::Context;
using kernels::Distribution;

// A pending sum starts with the whole value at coordinate 0 and zeros elsewhere.
bool HoldsValue(const Spec& spec, int rank) {
  if (!spec.has_partial()) return true;
  const Dims coordinate = spec.mesh().CoordinateOf(rank);
  for (int axis = 0; axis < coordinate.size(); ++axis) {
    if (spec.placement(axis) == Partial() && coordinate[axis] != 0) return false;
  }
  return true;
}

// Makes a tensor, and calls `write(device, tensor)` to fill this rank's shard.
template <typename Write>
DTensor Generate(World& world, const Spec& spec, const Write& write) {
  DTensor result = Context::Of(world).Empty(spec);
  if (!result.has_local()) return result;
  Device& device = result.local().device();
  if (HoldsValue(spec, Context::Of(world).rank())) {
    write(device, result);
  } else {
    device.Run(kernels::Fill{0, result.local()});
  }
  return result;
}

int64_t CountSteps(Scalar start, Scalar end, Scalar step, bool integers) {
  const auto from = start.as<double>(), to = end.as<double>(), by = step.as<double>();
  const double count = std::ceil((to - from) / by);
  if (by == 0 || !(count >= 0 && count < 0x1p56) || (to - from) * by < 0) {
    Fail("arange: cannot go from {} to {} in steps of {}", from, to, by);
  }
  if (!integers) return static_cast<int64_t>(count);
  const __int128_t span = __int128_t{end.as<int64_t>()} - start.as<int64_t>();
  const auto stride = step.as<int64_t>();
  return static_cast<int64_t>(span / stride + (span % stride != 0 ? 1 : 0));
}

struct CastOp {
  DType dtype;
  bool by_parts;

  static constexpr std::string_view kName = "cast";

  Rule MakeRule(Specs in) const {
    const DType from = in[0].dtype();
    Rule rule = internal::PointwiseRule(in).OutputDType(dtype);
    if (IsFloat(from) && IsFloat(dtype) && (by_parts || SizeOf(dtype) > SizeOf(from))) {
      rule.Linear({0});
    }
    return rule;
  }
  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Copy{shards.in(0), shards.out()});
  }
  Saves saves() const { return Saves::Nothing(); }
  DTensors Grad(const GradCall& call) const {
    return {internal::CastParts(call.dy(), call.in_spec(0).dtype())};
  }
};

struct CloneOp {
  static constexpr std::string_view kName = "clone";

  Rule MakeRule(Specs in) const { return internal::PointwiseRule(in).Moves({0}); }
  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Copy{shards.in(0), shards.out()});
  }
  Saves saves() const { return Saves::Nothing(); }
  DTensors Grad(const GradCall& call) const { return {call.dy()}; }
};

struct FillOp {
  Runtime<Scalar> value;

  static constexpr std::string_view kName = "fill";

  Rule MakeRule(Specs in) const { return internal::PointwiseRule(in).Moves({0}); }
  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Fill{shards.first_addend() ? *value : Scalar(0), shards.out()});
  }
  Saves saves() const { return Saves::Nothing(); }
  DTensors Grad(const GradCall& call) const {
    return {internal::ZeroGrad(call.dy(), call.in_spec(0))};
  }
};

}  // namespace

DTensor Full(World& world, const Spec& spec, Scalar value) {
  return Generate(world, spec, [&](Device& device, const DTensor& out) {
    device.Run(kernels::Fill{value, out.local()});
  });
}

DTensor Full(World& world, const DeviceMesh& mesh, const Shape& shape, const Placements& placements,
             Scalar value, DType dtype) {
  return Full(world, Spec(mesh, shape, placements, dtype, world.default_device()), value);
}

DTensor Zeros(World& world, const DeviceMesh& mesh, const Shape& shape,
              const Placements& placements, DType dtype) {
  return Full(world, mesh, shape, placements, 0, dtype);
}

DTensor Ones(World& world, const DeviceMesh& mesh, const Shape& shape, const Placements& placements,
             DType dtype) {
  return Full(world, mesh, shape, placements, 1, dtype);
}

DTensor FullLike(const DTensor& like, Scalar value) {
  return Full(like.world(), like.spec(), value);
}
DTensor ZerosLike(const DTensor& like) { return FullLike(like, 0); }
DTensor OnesLike(const DTensor& like) { return FullLike(like, 1); }

DTensor Arange(World& world, const DeviceMesh& mesh, Scalar start, Scalar end,
               const Placements& placements, Scalar step, std::optional<DType> dtype) {
  const bool integers = !IsFloat(start.dtype()) && !IsFloat(end.dtype()) && !IsFloat(step.dtype());
  if (dtype == DType::kBool) Fail("arange: cannot count in bool");
  const Spec spec(mesh, {CountSteps(start, end, step, integers)}, placements,
                  dtype.value_or(integers ? DType::kI64 : DType::kF32), world.default_device());
  return Generate(world, spec, [&](Device& device, const DTensor& out) {
    device.Run(kernels::Iota{start, step, out.box().offset[0], out.local()});
  });
}

DTensor Rand(World& world, const DeviceMesh& mesh, const Shape& shape, const Placements& placements,
             DType dtype) {
  return internal::Draw(world, Spec(mesh, shape, placements, dtype, world.default_device()),
                        Distribution::kUniform);
}

DTensor Randn(World& world, const DeviceMesh& mesh, const Shape& shape,
              const Placements& placements, DType dtype) {
  return internal::Draw(world, Spec(mesh, shape, placements, dtype, world.default_device()),
                        Distribution::kNormal);
}

DTensor Cast(const DTensor& x, DType dtype) {
  if (x.dtype() != dtype) return Apply(CastOp{dtype, /*by_parts=*/false}, x);
  // The result is a separate handle that has the same place in the autograd graph as x.
  DTensor same = x.Detach();
  internal::StateOf(same).edge = internal::StateOf(x).edge;
  return same;
}

DTensor Clone(const DTensor& x) { return Apply(CloneOp{}, x); }

DTensor MoveTo(const DTensor& x, DeviceKind device) {
  return x.Redistribute(x.spec().With(device));
}

void Fill(DTensor& target, Scalar value) { ApplyInPlace(FillOp{{value}}, target); }

void CopyInto(DTensor& target, const DTensor& source) {
  if (source.mesh() != target.mesh() || !internal::BroadcastsTo(source.shape(), target.shape())) {
    Fail("copy: cannot broadcast {} to {}", source.spec(), target.spec());
  }
  internal::Assign(target, Expand(Cast(source, target.dtype()), target.shape()), "copy");
}

namespace internal {

DTensor CastParts(const DTensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // A part may be too large for f16 where the sum is not.
  return Apply(CastOp{dtype, /*by_parts=*/true}, dtype == DType::kF16 ? Settled(x) : x);
}

DTensor Draw(World& world, const Spec& spec, Distribution distribution) {
  const std::string_view name = distribution == Distribution::kNormal ? "randn" : "rand";
  if (!IsFloat(spec.dtype())) Fail("{}: needs a float dtype, not {}", name, spec);
  exact::CheckDrawHasRows(Context::Of(world), spec, name);
  const RandomDraw draw = Context::Of(world).NextDraw(name, spec.shape());
  return Generate(world, spec, [&](Device& device, const DTensor& out) {
    device.Run(
        kernels::Random{distribution, draw.PlaceAt(spec.shape(), out.box().offset), out.local()});
  });
}

}  // namespace internal
}  // namespace weft
