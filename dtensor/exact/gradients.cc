#include "weft/dtensor/exact/gradients.h"

#include <set>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/gradient_layout.h"

namespace weft::internal::exact {

namespace {

// Returns the output of a node that a gradient of `tensor` goes to.
std::pair<Node*, int> OriginOf(const DTensor& tensor) {
  std::pair<Node*, int> at = {StateOf(tensor).edge.node.get(), StateOf(tensor).edge.output};
  while (!at.first->origins.empty() && at.first->hooks.empty()) at = at.first->origins[at.second];
  return at;
}

}  // namespace

void SeparateRepeats(std::vector<DTensor>& outputs) {
  std::set<std::pair<Node*, int>> seen;
  for (DTensor& output : outputs) {
    if (!output.defined() || !NeedsRecording({&output, 1}) || seen.insert(OriginOf(output)).second)
      continue;
    const DTensor repeated = std::exchange(output, output.Detach());
    Record("repeated_output", {&repeated, 1}, {&output, 1},
           [](const std::vector<bool>&, std::span<const DTensor> grads) {
             return std::vector{grads[0]};
           });
  }
}

void NoteOrigin(const DTensor& result, const DTensor& source) {
  if (!Context::Of(result).is_exact() || result.mesh() != source.mesh() ||
      result.spec().device() != source.spec().device()) {
    return;
  }
  const Edge& edge = StateOf(source).edge;
  StateOf(result).edge.node->origins.emplace_back(edge.node.get(), edge.output);
}

DTensor Conform(const DTensor& grad, const Spec& tensor) {
  const AxisSet rows = RowAxes(Context::Of(grad), tensor.mesh());
  Placements placements = GradSpec(tensor).placements();
  for (int axis = 0; axis < tensor.mesh().ndim(); ++axis) {
    const bool by_row = InSet(rows, axis) && !grad.spec().placement(axis).is_replicate();
    if (by_row && tensor.placement(axis).is_replicate()) placements[axis] = Partial();
  }
  return grad.Detach().Redistribute(placements);
}

GradientBins::GradientBins(Context& context, const NamedTensors& parameters)
    : setting_(context.gradient_bins, this) {
  for (const auto& [name, parameter] : parameters) {
    const Node* leaf = FindLeaf(parameter).get();
    if (leaf == nullptr || !by_leaf_.try_emplace(leaf, entries_.size()).second) continue;
    if (!leaf->hooks.empty()) {
      Fail(
          "in exact mode a pipeline adds the gradient of {} row by row, so no hook can see it; "
          "change "
          "the gradient after Train",
          name);
    }
    entries_.push_back({name, parameter});
  }
}

bool GradientBins::Take(const Node& leaf, const DTensor& grad) {
  const auto found = by_leaf_.find(&leaf);
  if (found == by_leaf_.end()) return false;
  if (leaf.frozen) return true;
  std::optional<BinnedSum>& sum = entries_[found->second].sum;
  if (!sum) sum.emplace(Context::Of(grad), GradSpec(leaf.outputs[0]));
  sum->Add(grad);
  return true;
}

bool GradientBins::Reaches(const DTensor& tensor) const {
  return by_leaf_.contains(OriginOf(tensor).first);
}

void GradientBins::Finish() {
  for (auto& [name, parameter, sum] : entries_) {
    if (sum) sum->Finish(GradSpec(parameter.spec()).placements());
  }
}

std::optional<BinnedSum>* GradientBins::Find(const DTensor& parameter) {
  const auto found = by_leaf_.find(FindLeaf(parameter).get());
  return found != by_leaf_.end() ? &entries_[found->second].sum : nullptr;
}

void GradientBins::Deliver() {
  for (auto& [name, parameter, sum] : entries_) {
    if (!sum) continue;
    AccumulateGrad(FindLeaf(parameter)->grad, CastShard(sum->Value(), parameter.dtype()));
    sum.reset();
  }
}

}  // namespace weft::internal::exact
