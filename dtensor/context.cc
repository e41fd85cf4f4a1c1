#include "weft/dtensor/context.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/recycling_allocator.h"

namespace weft::internal {
namespace {

template <typename Make>
DTensor NewTensor(Context* context, const Spec& spec, const Make& make) {
  return TensorHandles::From(std::allocate_shared<TensorState>(
      RecyclingAllocator<TensorState>(), context, context->next_node, spec, make));
}

}  // namespace

Context& Context::Of(World& world) {
  std::shared_ptr<void>& slot = world.attachment();
  if (slot == nullptr) slot = std::make_shared<Context>(world);
  return *static_cast<Context*>(slot.get());
}

DTensor Context::Make(const Spec& spec, Tensor local) {
  return NewTensor(this, spec, [&] { return std::move(local); });
}

[[gnu::flatten]] DTensor Context::Make(const Spec& spec, Device& device, const Shape& shard) {
  return NewTensor(this, spec, [&] { return Tensor::Empty(device, shard, spec.dtype()); });
}

void Context::CheckMesh(const DeviceMesh& mesh) {
  if (last_checked_mesh_ == mesh) return;
  const int last = *std::max_element(mesh.ranks().begin(), mesh.ranks().end());
  if (last >= world_.size()) {
    Fail("mesh {} needs {} ranks, but the world has {}", mesh, last + 1, world_.size());
  }
  last_checked_mesh_ = mesh;
}

DTensor Context::Empty(const Spec& spec) {
  CheckMesh(spec.mesh());
  if (!spec.mesh().Contains(rank())) return Make(spec, {});
  return Make(spec, device(spec.device()), spec.BoxOf(rank()).shape);
}

DTensor Context::Constant(const Spec& spec, Scalar value) {
  CheckMesh(spec.mesh());
  if (!spec.mesh().Contains(rank())) return Make(spec, {});
  const Dims coordinate = spec.mesh().CoordinateOf(rank());
  for (int axis = 0; axis < coordinate.size(); ++axis) {
    if (spec.placement(axis) == Partial() && coordinate[axis] > 0) value = 0;
  }
  return Make(spec, Tensor::Full(device(spec.device()), {}, value, spec.dtype())
                        .Expand(spec.BoxAt(coordinate).shape));
}

void TensorState::BeginWrite() {
  if (training != nullptr && training->read_only) {
    Fail("{} is a passing copy of a parameter, so a write would be lost: write to value()", spec);
  }
  if (training != nullptr) training->kept_copy.reset();
  reload = nullptr;
  ++writes;
}

const Tensor& MutableLocal(const DTensor& tensor) {
  const Tensor& local = tensor.local();
  TensorState& state = StateOf(tensor);
  state.BeginWrite();
  if (!local.contiguous() || (local.shared() && !local.wrapped())) state.local = local.Clone();
  return state.local;
}

DTensor CastShard(const DTensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  return Context::Of(tensor).Make(tensor.spec().With(dtype),
                                  tensor.has_local() ? tensor.local().Cast(dtype) : Tensor());
}

void Rebind(const DTensor& tensor, const Spec& spec, Tensor local) {
  Context::Of(tensor).Touch(tensor);
  TensorState& state = StateOf(tensor);
  state.BeginWrite();
  state.spec = spec;
  state.local = std::move(local);
  if (state.edge.node != nullptr && !state.edge.node->is_leaf()) state.edge = {};
  if (Node* leaf = FindLeaf(tensor).get()) {
    leaf->outputs = {state.spec};
    leaf->grad = {};
    leaf->grad_rows.clear();
  }
}

}  // namespace weft::internal
