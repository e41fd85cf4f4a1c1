#include "weft/dtensor/autograd/captures.h"

#include <utility>

#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/autograd/saved_tensor.h"
#include "weft/dtensor/context.h"

namespace weft::internal {
namespace {

// The value as it is now, which later writes to `tensor` leave alone.
DTensor Snapshot(const DTensor& tensor) {
  const ScopedValue<Captures*> unseen(Context::Of(tensor).captures, nullptr);
  return tensor.Detach();
}

}  // namespace

DTensor StandIn(const DTensor& tensor) {
  DTensor copy = Snapshot(tensor);
  if (!tensor.requires_grad()) return copy;
  if (StateOf(tensor).edge.node->is_leaf()) return copy.RequireGrad();
  // A leaf would refuse the writes that an op's result allows, and the real node would get the
  // function's hooks twice.
  const auto node = std::make_shared<Node>();
  node->inputs.emplace_back();
  node->outputs = {tensor.spec()};
  StateOf(copy).edge = {node};
  return copy;
}

Captures::Captures(Context& context) : outer_(context.captures), start_(++context.next_node) {}

void Captures::AddTensor(const DTensor& tensor) {
  // A wrapper's copy of a parameter must not be kept.
  const Reload* reload = StateOf(tensor).reload.get();
  if (IsOwn(tensor) || (reload != nullptr && reload->of_parameter)) return;
  if (!seen_.insert(&StateOf(tensor)).second) return;
  if (outer_ != nullptr) outer_->AddTensor(tensor);
  const DTensor kept = StandIn(tensor);
  StateOf(kept).writes = StateOf(tensor).writes;
  swaps_.emplace_back([weak = TensorHandles::Weak(tensor), kept] {
    const std::shared_ptr<TensorState> state = weak.lock();
    if (state == nullptr) return;
    std::swap(state->spec, StateOf(kept).spec);
    std::swap(state->local, StateOf(kept).local);
    std::swap(state->edge, StateOf(kept).edge);
    std::swap(state->reload, StateOf(kept).reload);
    std::swap(state->writes, StateOf(kept).writes);
  });
}

void Captures::AddHandle(const std::shared_ptr<DTensor>& handle) {
  const DTensor& tensor = *handle;
  if ((tensor.defined() && IsOwn(tensor)) || !seen_.insert(handle.get()).second) return;
  if (outer_ != nullptr) outer_->AddHandle(handle);
  SavedTensor saved;
  if (tensor.defined()) {
    saved = StateOf(tensor).reload != nullptr
                ? SavedTensor(tensor)
                : SavedTensor([kept = Snapshot(tensor)] { return kept; });
  }
  swaps_.emplace_back([handle, saved, requires_grad = tensor.defined() && tensor.requires_grad(),
                       present = DTensor(), swapped = false]() mutable {
    swapped = !swapped;
    if (swapped && saved.defined()) present = saved.Get().RequireGrad(requires_grad);
    std::swap(*handle, present);
    if (!swapped) present = {};
  });
}

void Captures::AddFlag(const std::shared_ptr<bool>& flag) {
  if (!seen_.insert(flag.get()).second) return;
  if (outer_ != nullptr) outer_->AddFlag(flag);
  swaps_.emplace_back([flag, kept = *flag]() mutable { std::swap(*flag, kept); });
}

void Captures::Swap() const {
  for (const std::function<void()>& swap : swaps_) swap();
}

}  // namespace weft::internal
