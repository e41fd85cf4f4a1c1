#include "weft/dtensor/local_crossing.h"

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/exact/layouts.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/binary.h"

namespace weft {
namespace internal {
namespace {

// Applies `fn` with the number of parts that `spec` averages.
Tensor ScaleByAverage(kernels::BinaryFn fn, const Tensor& tensor, const Spec& spec) {
  int64_t parts = 1;
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    if (spec.placement(axis) == Partial(ReduceOp::kAvg)) parts *= spec.mesh().size(axis);
  }
  if (parts == 1) return tensor;
  Tensor scaled = Tensor::Empty(tensor.device(), tensor.shape(), tensor.dtype());
  tensor.device().Run(kernels::BinaryScalar{fn, tensor, parts, false, scaled});
  return scaled;
}

}  // namespace

DTensor Alone(const DTensor& tensor) {
  Context& context = Context::Of(tensor);
  const Tensor local = tensor.Detach().local();
  const DeviceMesh mesh(std::vector<MeshAxis>(), {context.rank()});
  return context.Make(Spec(mesh, local.shape(), {}, local.dtype(), tensor.spec().device()), local);
}

DTensor Joined(Context& context, const Tensor& local, const Spec& spec, std::string_view op) {
  context.CheckMesh(spec.mesh());
  if (!spec.mesh().Contains(context.rank())) return context.Make(spec, {});
  const Shape expected = spec.BoxOf(context.rank()).shape;
  if (local.shape() != expected || local.dtype() != spec.dtype()) {
    Fail("{}: rank {} must hold {}{} of {}, which is cut into ceil-sized chunks, but has {}{}", op,
         context.rank(), spec.dtype(), expected, spec, local.dtype(), local.shape());
  }
  return context.Make(spec, local.To(context.device(spec.device())));
}

void CheckDifferentiable(const Spec& spec, std::string_view op) {
  for (const Placement& placement : spec.placements()) {
    if (placement.is_partial() && !IsLinear(placement.op())) {
      Fail("{}: the shards of {} have no gradient; reduce it first, or detach it", op, spec);
    }
  }
}

DTensor LocalGrad(const DTensor& grad, const Spec& spec) {
  DTensor local = Alone(grad);
  StateOf(local).local = ScaleByAverage(kernels::BinaryFn::kDiv, local.local(), spec);
  return local;
}

DTensor GlobalGrad(const DTensor& local_grad, const Spec& spec, const Spec& layout) {
  return Context::Of(local_grad)
      .Make(layout, ScaleByAverage(kernels::BinaryFn::kMul, local_grad.local(), spec));
}

}  // namespace internal

using internal::Context;

DTensor DTensor::FromLocal(World& world, const Tensor& local, const DeviceMesh& mesh,
                           const Shape& shape, const Placements& placements) {
  if (!local.defined()) Fail("from_local: the shard is not defined");
  const DeviceKind kind = local.device().kind();
  const Spec spec(mesh, shape, placements, local.dtype(),
                  kind == DeviceKind::kMeta ? world.default_device() : kind);
  return internal::Joined(Context::Of(world), local, spec, "from_local");
}

DTensor DTensor::FromLocal(const DTensor& local, const DeviceMesh& mesh, const Shape& shape,
                           const Placements& placements) {
  if (local.mesh().size() != 1) {
    Fail("from_local: {} is not on a mesh of one rank, as ToLocal gives", local.spec());
  }
  const Spec spec(mesh, shape, placements, local.dtype(), local.spec().device());
  internal::exact::RefuseOwnSum(Context::Of(local), spec, "from_local");
  const bool records = internal::NeedsRecording({&local, 1});
  if (records) internal::CheckDifferentiable(spec, "from_local");
  DTensor result = internal::Joined(Context::Of(local), local.Detach().local(), spec, "from_local");
  if (records) {
    internal::Record("from_local", {&local, 1}, {&result, 1},
                     [spec, local_spec = local.spec()](const std::vector<bool>&,
                                                       std::span<const DTensor> grads) {
                       const DTensor grad = internal::Reshard(grads[0], internal::GradSpec(spec));
                       if (!grad.has_local()) return std::vector<DTensor>();
                       return std::vector{Context::Of(grad).Make(
                           local_spec, internal::LocalGrad(grad, spec).local())};
                     });
  }
  return result;
}

DTensor DTensor::ToLocal(const Placements& grad_placements) const {
  const Spec layout = spec().With(grad_placements);
  for (int dim = 0; dim < ndim(); ++dim) {
    const std::span<const int> cuts = spec().AxesOf(dim), grad_cuts = layout.AxesOf(dim);
    if (!std::equal(cuts.begin(), cuts.end(), grad_cuts.begin(), grad_cuts.end())) {
      Fail("to_local: a gradient placed as {} would not have the shards of {}",
           ToString(grad_placements), spec());
    }
  }
  DTensor result = internal::Alone(*this);
  if (internal::NeedsRecording({this, 1})) {
    internal::CheckDifferentiable(spec(), "to_local");
    internal::exact::RefuseOwnSum(Context::Of(*this), layout, "to_local");
    internal::Record(
        "to_local", {this, 1}, {&result, 1},
        [spec = spec(), layout](const std::vector<bool>&, std::span<const DTensor> grads) {
          return std::vector{internal::GlobalGrad(grads[0], spec, layout)};
        });
  }
  return result;
}

}  // namespace weft
