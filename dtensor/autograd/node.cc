#include "weft/dtensor/autograd/node.h"

#include <algorithm>

#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/trace.h"

namespace weft::internal {

Node::~Node() {
  backward = nullptr;
  std::vector<Edge> orphans = std::move(inputs);
  while (!orphans.empty()) {
    const std::shared_ptr<Node> node = std::move(orphans.back().node);
    orphans.pop_back();
    if (node.use_count() != 1) continue;
    for (Edge& edge : node->inputs) orphans.push_back(std::move(edge));
  }
}

std::shared_ptr<Node> FindLeaf(const DTensor& tensor) {
  const TensorState& state = StateOf(tensor);
  if (state.edge.node != nullptr) return state.edge.node->is_leaf() ? state.edge.node : nullptr;
  return state.training != nullptr ? state.training->frozen_leaf : nullptr;
}

bool NeedsRecording(std::span<const DTensor> inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [](const DTensor& input) {
    return input.requires_grad() && Context::Of(input).grad_enabled;
  });
}

void Record(std::string_view name, std::span<const DTensor> inputs,
            std::span<const DTensor> outputs, BackwardFn backward) {
  auto node = std::make_shared<Node>();
  node->name = name;
  Context& context = Context::Of(inputs[0]);
  node->sequence = context.next_node++;
  if (const Tracer* tracer = context.world().tracer()) node->module = tracer->module();
  node->backward = std::move(backward);
  for (const DTensor& input : inputs) node->inputs.push_back(StateOf(input).edge);
  for (int i = 0; i < std::ssize(outputs); ++i) {
    node->outputs.push_back(outputs[i].spec());
    if (IsFloat(outputs[i].dtype())) StateOf(outputs[i]).edge = {node, i};
  }
}

DTensor PinGrad(const DTensor& tensor, int axis, const Placement& placement) {
  if (!NeedsRecording({&tensor, 1})) return tensor;
  DTensor result = tensor.Detach();
  Record("pin_grad", {&tensor, 1}, {&result, 1},
         [axis, placement](const std::vector<bool>&, std::span<const DTensor> grads) {
           const Spec& spec = grads[0].spec();
           if (spec.placement(axis) == placement) return std::vector{grads[0]};
           return std::vector{Reshard(grads[0], spec.With(axis, placement))};
         });
  exact::NoteOrigin(result, tensor);
  return result;
}

}  // namespace weft::internal
