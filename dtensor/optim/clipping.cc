#include "weft/dtensor/optim/clipping.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <map>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/sparse_gradient.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/sums.h"
#include "weft/dtensor/optim/optimizer_entry.h"
#include "weft/dtensor/parallel/gradient_reducer.h"
#include "weft/dtensor/parallel/parameter_list.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/sum_squares.h"
#include "weft/kernels/builtin/unary.h"

namespace weft {
namespace {

using internal::Context;
using kernels::BinaryFn;
using Tie = internal::TrainingState::Tie;

// Whether `part`, which holds `rank`, is the first of its repeats in the model's mesh.
bool IsFirstRepeat(const DeviceMesh& part, const ModelMesh& model, int rank) {
  if (part == model.mesh) return true;
  const Dims coordinate = model.mesh.CoordinateOf(rank);
  for (int axis = 0; axis < model.mesh.ndim(); ++axis) {
    if (coordinate[axis] == 0) continue;
    if (std::ranges::count(model.stage_axes, model.mesh.axes()[axis].name) != 0) continue;
    const std::vector<int> along = model.mesh.RanksAlong({&axis, 1}, rank);
    const auto inside = std::ranges::count_if(along, [&](int peer) { return part.Contains(peer); });
    if (inside == 1) return false;
  }
  return true;
}

bool IsFirstReplica(const Spec& spec, int rank) {
  const Dims coordinate = spec.mesh().CoordinateOf(rank);
  for (int axis = 0; axis < coordinate.size(); ++axis) {
    if (spec.placement(axis).is_replicate() && coordinate[axis] != 0) return false;
  }
  return true;
}

World& WorldOf(const NamedTensors& parameters) {
  if (parameters.empty()) Fail("the gradient norm needs at least one parameter on every rank");
  return parameters.front().second.world();
}

// Returns the sum of the squares of all the tensors' elements, as a replicated f64 scalar.
DTensor TotalSquares(Context& context, const std::vector<DTensor>& tensors,
                     const ModelMesh& model) {
  World& world = context.world();
  std::map<DeviceKind, std::vector<Tensor>> counted;
  for (const DTensor& tensor : tensors) {
    if (IsFirstReplica(tensor.spec(), world.rank()) &&
        IsFirstRepeat(tensor.mesh(), model, world.rank())) {
      counted[tensor.spec().device()].push_back(tensor.local().Contiguous());
    }
  }
  Device& device = world.device();
  const Tensor sum = Tensor::Full(device, {}, 0, DType::kF64);
  for (const auto& [kind, shards] : counted) {
    const Tensor part = Tensor::Empty(context.device(kind), {}, DType::kF64);
    part.device().Run(kernels::SumSquaresAll{shards, part});
    device.Run(kernels::Binary{BinaryFn::kAdd, sum, part.To(device), sum});
  }
  const Spec total(model.mesh, {}, Placements(model.mesh.ndim(), Partial()), DType::kF64,
                   world.default_device());
  return internal::Reshard(context.Make(total, sum), total.Replicated());
}

DTensor ExactTotalSquares(Context& context, const std::vector<DTensor>& tensors,
                          const ModelMesh& model) {
  std::vector<bool> counts;
  for (const DTensor& tensor : tensors) {
    counts.push_back(tensor.mesh().ranks().front() == context.rank() &&
                     IsFirstRepeat(tensor.mesh(), model, context.rank()));
  }
  return internal::exact::SumAllSquares(context, tensors, counts, model.mesh);
}

DTensor GlobalNorm(World& world, const std::vector<DTensor>& tensors, const ModelMesh& model) {
  Context& context = Context::Of(world);
  for (const std::string& axis : model.stage_axes) model.mesh.Axis(axis);
  if (!model.mesh.Contains(world.rank())) {
    const Placements whole(model.mesh.ndim(), Replicate());
    return context.Make(Spec(model.mesh, {}, whole, DType::kF64, world.default_device()), {});
  }
  DTensor norm = (world.exact() ? ExactTotalSquares : TotalSquares)(context, tensors, model);
  world.device().Run(kernels::Unary{kernels::UnaryFn::kSqrt, norm.local(), norm.local()});
  return norm;
}

const Tie* TieOf(const DTensor& parameter) {
  const internal::TrainingState* training = internal::StateOf(parameter).training.get();
  return training != nullptr && training->tie ? &*training->tie : nullptr;
}

// Whether an earlier copy of a pipeline's tied weight is counted, by this rank or by others.
bool IsCountedEarlier(const DTensor& copy, const NamedTensors& parameters,
                      const DeviceMesh& whole) {
  const auto& [name, earlier] = *TieOf(copy);
  for (const auto& listed : parameters) {
    const Tie* other = TieOf(listed.second);
    if (other != nullptr && other->name == name && other->earlier.size() < earlier.size()) {
      return true;
    }
  }
  return std::ranges::any_of(earlier, [&](const DeviceMesh& mesh) {
    return !mesh.Contains(copy.world().rank()) && whole.Contains(mesh.ranks().front());
  });
}

}  // namespace

DTensor GradNorm(const NamedTensors& parameters, const ModelMesh& model) {
  internal::ReduceGradients(parameters);
  std::vector<DTensor> grads;
  absl::flat_hash_set<const void*> seen;
  absl::flat_hash_map<std::pair<std::string_view, int>, const Spec*> first_copies;
  for (const auto& [name, parameter] : parameters) {
    if (!seen.insert(&internal::StateOf(parameter)).second) continue;
    const Spec& spec = parameter.spec();
    bool is_copy = false;
    if (TieOf(parameter) != nullptr) {
      is_copy = IsCountedEarlier(parameter, parameters, model.mesh);
    } else {
      const Spec& first =
          *first_copies.try_emplace({name, internal::NameNumber(parameter)}, &spec).first->second;
      is_copy = first.shape() == spec.shape() &&
                (first.mesh() != spec.mesh() || first.device() != spec.device());
    }
    if (is_copy || !parameter.has_local() || !internal::HasGradient(parameter)) continue;
    // Merged rows have the squares of the shard that they stand for.
    const internal::GradientRows* rows = internal::SparseGradientOf(parameter);
    grads.push_back(rows ? Context::Of(parameter).Make(spec, rows->values) : parameter.grad());
  }
  return GlobalNorm(WorldOf(parameters), grads, model);
}

DTensor GradNorm(const NamedTensors& parameters) {
  WorldOf(parameters);
  const auto& [first_name, first] = parameters.front();
  for (const auto& [name, parameter] : parameters) {
    if (parameter.mesh() != first.mesh()) {
      Fail("{} lies on {} and {} on {}: give GradNorm the mesh of the whole model", first_name,
           first.mesh(), name, parameter.mesh());
    }
  }
  return GradNorm(parameters, {first.mesh(), {}});
}

DTensor ClipScale(const DTensor& norm, double max_norm) {
  if (!(max_norm > 0)) Fail("the largest gradient norm must be more than 0, not {}", max_norm);
  if (norm.spec().has_partial()) Fail("a norm must be replicated, not {}", norm.spec());
  DTensor scale = Context::Of(norm).Empty(norm.spec());
  if (!scale.has_local()) return scale;
  constexpr double kEpsilon = 1e-6;  // PyTorch's.
  const Tensor& out = scale.local();
  Device& device = out.device();
  device.Run(kernels::BinaryScalar{BinaryFn::kAdd, norm.local(), kEpsilon, false, out});
  device.Run(kernels::BinaryScalar{BinaryFn::kDiv, out, max_norm, true, out});
  device.Run(kernels::BinaryScalar{BinaryFn::kMinimum, out, 1.0, false, out});
  return scale;
}

void ScaleGrads(const NamedTensors& parameters, const DTensor& scale) {
  if (scale.ndim() != 0 || scale.spec().has_partial()) {
    Fail("the gradient scale must be a replicated scalar, not {}", scale.spec());
  }
  internal::ReduceGradients(parameters);
  for (const auto& [name, parameter] : internal::HeldParameters(parameters)) {
    if (internal::GradientRows* rows = internal::SparseGradientOf(parameter)) {
      rows->values = internal::WideScaled(rows->values, scale);
    } else if (const DTensor grad = parameter.grad(); grad.defined()) {
      const Tensor scaled = internal::WideScaled(grad.local(), scale).Cast(grad.dtype());
      parameter.SetGrad(Context::Of(parameter).Make(grad.spec(), scaled));
    }
  }
}

}  // namespace weft
