#include "weft/dtensor/autograd/gradient_layout.h"

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/binary.h"

namespace weft::internal {

void CheckGrad(const DTensor& grad, const Spec& tensor, std::string_view source) {
  const Spec& spec = grad.spec();
  if (spec.shape() != tensor.shape() || spec.dtype() != tensor.dtype() ||
      spec.mesh() != tensor.mesh() || spec.device() != tensor.device()) {
    Fail("{}: {} cannot be the gradient of {}", source, spec, tensor);
  }
}

DTensor ConformGrad(const DTensor& grad, const Spec& tensor, std::string_view source) {
  CheckGrad(grad, tensor, source);
  if (Context::Of(grad).is_exact()) return exact::Conform(grad, tensor);
  const Spec& spec = grad.spec();
  Placements placements = tensor.placements();
  for (int axis = 0; axis < tensor.mesh().ndim(); ++axis) {
    const Placement& given = spec.placement(axis);
    if (placements[axis].is_partial()) {
      placements[axis] = Replicate();
    } else if (placements[axis].is_replicate() &&
               (given.is_shard() || (given.is_partial() && IsLinear(given.op())))) {
      placements[axis] = Partial();
    }
  }
  if (placements == spec.placements()) return grad;
  return Reshard(grad, tensor.With(std::move(placements)), fmt::format("backward of {}", source));
}

void AccumulateGrad(DTensor& sum, DTensor grad) {
  if (!sum.defined()) {
    sum = grad.Detach();
    return;
  }
  // Every handle of `sum` sees the new value. Whether it can be written in place differs between
  // ranks, so it must make no other difference.
  TensorState& state = StateOf(sum);
  if (sum.spec() != grad.spec()) {
    Placements placements = sum.placements();
    for (size_t axis = 0; axis < placements.size(); ++axis) {
      if (grad.placements()[axis].is_partial()) placements[axis] = Partial();
    }
    const Spec common = sum.spec().With(std::move(placements));
    state.local = StateOf(Reshard(sum, common)).local;
    state.spec = common;
    grad = Reshard(grad, common);
  }
  if (!sum.has_local()) return;
  const Tensor& old = sum.local();
  Device& device = old.device();
  if (old.contiguous() && !old.shared() && !old.wrapped()) {
    device.Run(kernels::Binary{kernels::BinaryFn::kAdd, old, grad.local(), old});
  } else {
    Tensor total = Tensor::Empty(old.device(), old.shape(), old.dtype());
    device.Run(kernels::Binary{kernels::BinaryFn::kAdd, old, grad.local(), total});
    state.local = std::move(total);
  }
}

}  // namespace weft::internal
