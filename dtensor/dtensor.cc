#include "weft/dtensor/dtensor.h"

#include "weft/base/error.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/autograd/gradient_layout.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/autograd/sparse_gradient.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/reshard.h"

namespace weft {
namespace {

using internal::Context;
using internal::Node;

// The layout in which a gradient leaves Redistribute. An axis that was Replicate stays Partial if
// the gradient is, and its pieces are gathered if it was cut.
Spec GradSpecBefore(const Spec& source, const Spec& grad) {
  if (source.mesh() != grad.mesh()) return internal::GradSpec(source);
  Placements placements = internal::GradSpec(source).placements();
  for (int axis = 0; axis < source.mesh().ndim(); ++axis) {
    if (source.placement(axis).is_replicate() && grad.placement(axis).is_partial()) {
      placements[axis] = grad.placement(axis);
    }
  }
  return source.With(std::move(placements));
}

Node& LeafOf(const DTensor& tensor, std::string_view what) {
  if (Node* leaf = internal::FindLeaf(tensor).get()) return *leaf;
  if (!tensor.requires_grad()) {
    Fail("{}: {} needs no gradient; call RequireGrad", what, tensor.spec());
  }
  Fail("{}: {} is the result of {}, not a leaf; use AddHook or Detach", what, tensor.spec(),
       internal::StateOf(tensor).edge.node->name);
}

// Whether the tensor needs no gradient, and has never needed one.
bool IsConstant(const DTensor& tensor) {
  return !tensor.requires_grad() && internal::FindLeaf(tensor) == nullptr;
}

}  // namespace

void DTensor::FailUndefined() { Fail("the tensor is not defined"); }

DTensor DTensor::Distribute(World& world, const Tensor& whole, const DeviceMesh& mesh,
                            const Placements& placements) {
  if (!whole.defined()) FailUndefined();
  Context& context = Context::Of(world);
  const Spec spec(mesh, whole.shape(), placements, whole.dtype(), world.default_device());
  context.CheckMesh(mesh);
  if (!mesh.Contains(context.rank())) return context.Make(spec, {});
  Device& device = context.device(spec.device());
  const Tensor part = whole.Narrow(spec.BoxOf(context.rank()));
  const Tensor local = &part.device() == &device ? part.Clone() : part.To(device);
  return internal::Reshard(context.Make(spec.Reduced(), local), spec);
}

World& DTensor::world() const { return state().context->world(); }

const Tensor& DTensor::local() const {
  Context::Of(*this).Touch(*this);
  if (!has_local()) {
    box();
    Fail("{} has no values yet: initialise or load it first", spec());
  }
  return state_->local;
}

Box DTensor::box() const {
  const int rank = world().rank();
  if (!mesh().Contains(rank)) Fail("rank {} is outside the mesh of {}", rank, spec());
  return spec().BoxOf(rank);
}

Tensor DTensor::FullTensor() const {
  const Tensor whole = internal::Reshard(*this, spec().Replicated()).local();
  // The caller may write to it, so it must not be the shard.
  return whole.data() == local().data() || !whole.contiguous() ? whole.Clone() : whole;
}

Scalar DTensor::ReadItem(const Scalar* placeholder) const {
  if (shape().product() != 1) Fail("item: {} has {} elements, not 1", spec(), shape().product());
  const Tensor value = internal::Reshard(*this, spec().Replicated()).local();
  if (value.device().kind() == DeviceKind::kMeta) {
    if (placeholder != nullptr) return *placeholder;
    Fail("item: a dry run has no value for {}; give a placeholder with ItemOr", spec());
  }
  return VisitDType(dtype(), [&]<typename T>(T element) -> Scalar {
    value.device().Download(value.data(), &element, sizeof(element));
    if constexpr (std::is_arithmetic_v<T>) {
      return element;
    } else {
      return static_cast<float>(element);
    }
  });
}

DTensor DTensor::Redistribute(const Placements& placements) const {
  return Redistribute(spec().With(placements));
}

DTensor DTensor::Redistribute(std::string_view axis, const Placement& placement) const {
  const int number = mesh().Axis(axis);
  return Redistribute(spec().placement(number) == placement ? spec()
                                                            : spec().With(number, placement));
}

DTensor DTensor::Redistribute(const DeviceMesh& mesh, const Placements& placements) const {
  return Redistribute(Spec(mesh, shape(), placements, dtype(), spec().device()));
}

DTensor DTensor::Redistribute(const Spec& to) const {
  DTensor result = internal::Reshard(*this, to);
  // A view of part of the old shard would keep all of it alive.
  Tensor& shard = internal::StateOf(result).local;
  if (shard.defined() && has_local() && shard.shared() && shard.elements() < local().elements()) {
    shard = shard.Clone();
  }
  if (internal::NeedsRecording({this, 1})) {
    internal::Record(
        "redistribute", {this, 1}, {&result, 1},
        [source = spec()](const std::vector<bool>&, std::span<const DTensor> grads) {
          return std::vector{grads[0].Redistribute(GradSpecBefore(source, grads[0].spec()))};
        });
    internal::exact::NoteOrigin(result, *this);
  }
  return result;
}

DTensor DTensor::RequireGrad(bool required) const {
  if (required == requires_grad()) return *this;
  if (!required) {
    if (Node& leaf = LeafOf(*this, "require_grad"); leaf.owner == state_.get()) {
      leaf.frozen = true;
      state_->EnsureTraining().frozen_leaf = state_->edge.node;
    }
    state_->edge = {};
    return *this;
  }
  if (!IsFloat(dtype())) Fail("require_grad: only floats have gradients, not {}", spec());
  std::shared_ptr<Node> leaf = internal::FindLeaf(*this);
  if (leaf == nullptr) {
    leaf = std::make_shared<Node>();
    leaf->name = "leaf";
    leaf->sequence = state_->context->next_node++;
    leaf->outputs = {spec()};
    leaf->owner = state_.get();
  }
  leaf->frozen = false;
  state_->edge = {std::move(leaf)};
  return *this;
}

DTensor DTensor::grad() const {
  if (IsConstant(*this)) return {};
  internal::Node& leaf = LeafOf(*this, "grad");
  internal::MakeGradientDense(*this, leaf);
  return leaf.grad;
}

void DTensor::SetGrad(const DTensor& grad) const {
  if (!grad.defined() && IsConstant(*this)) return;
  internal::Node& leaf = LeafOf(*this, "set_grad");
  leaf.grad = grad.defined() ? internal::ConformGrad(grad, spec(), "set_grad").Detach() : DTensor();
  leaf.grad_rows.clear();
}

DTensor DTensor::Detach() const {
  Context::Of(*this).Touch(*this);
  // A wrapped buffer is written in place, so sharing it would show the write.
  const Tensor& shard = state().local;
  DTensor result =
      state_->context->Make(spec(), shard.defined() && shard.wrapped() ? shard.Clone() : shard);
  result.state_->reload = state_->reload;
  return result;
}

void DTensor::AddHook(std::function<DTensor(const DTensor&)> hook) const {
  if (!requires_grad()) Fail("add_hook: {} needs no gradient", spec());
  state_->edge.node->hooks.push_back({state_->edge.output, std::move(hook)});
}

void DTensor::Backward(const DTensor& grad) const {
  if (!requires_grad())
    Fail("backward: {} does not depend on a tensor that needs a gradient", spec());
  if (!grad.defined() && shape().product() != 1) {
    Fail("backward: {} has more than one element, so it needs a gradient to start from", spec());
  }
  const DTensor seed = grad.defined() ? grad : state_->context->Constant(spec().Reduced(), 1);
  internal::BackwardPass({this, 1}, {&seed, 1}).Finish();
}

std::string format_as(const DTensor& tensor) {
  if (!tensor.defined()) return "undefined";
  if (!tensor.has_local()) return format_as(tensor.spec());
  return fmt::format("{}: {}", tensor.spec(), tensor.FullTensor());
}

}  // namespace weft
