#include "weft/pipeline/tied_gradients.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/parallel/parameter_list.h"
#include "weft/dtensor/scopes.h"

namespace weft::internal {

TiedGradients::TiedGradients(const StageList& stages, StageMetadataChannel& channel,
                             StageTransport& transport, const std::vector<std::string>& tied)
    : stages_(stages), channel_(channel), transport_(transport), own_(stages.size()) {
  ListOwnParameters();
  // All messages are exchanged before any is checked, so that none is left in the channel.
  std::vector<Signature> listed;
  std::map<std::string, std::set<std::string>> numbers;  // The NameNumbers under each name.
  for (int stage = 0; stage < stages.size(); ++stage) {
    Signature signature;
    for (const auto& [name, tensor] : own_[stage]) {
      signature.push_back({fmt::format("{} {}", NameNumber(tensor), name), tensor.spec()});
    }
    for (ValueSpec& parameter : listed.emplace_back(channel.Publish(stage, signature))) {
      const std::pair<std::string, std::string> parts =
          absl::StrSplit(parameter.name, absl::MaxSplits(' ', 1));
      parameter.name = parts.second;
      numbers[parameter.name].insert(parts.first);
    }
  }
  absl::flat_hash_map<std::string_view, std::pair<int, const Spec*>> first_seen;
  for (int stage = 0; stage < stages.size(); ++stage) {
    for (const ValueSpec& parameter : listed[stage]) {
      const auto [seen, is_new] = first_seen.try_emplace(parameter.name, stage, &parameter.spec);
      if (is_new) continue;
      const auto [first, spec] = seen->second;
      std::vector<int>& holders = holders_.try_emplace(parameter.name, 1, first).first->second;
      if (std::ranges::count(tied, parameter.name) == 0 || holders.back() == stage) {
        Fail(
            "pipeline: stages {} and {} hold different tensors named {:?}; name parameters as in "
            "the whole model, and list copies of one in `tied`",
            holders.back(), stage, parameter.name);
      }
      if (spec->shape() != parameter.spec.shape() || spec->dtype() != parameter.spec.dtype()) {
        Fail("pipeline: the tied {:?} is {} in stage {}, but {} in stage {}", parameter.name, *spec,
             first, parameter.spec, stage);
      }
      if (numbers[parameter.name].size() > 1) {
        Fail(
            "pipeline: the tied {:?} is a separate parameter in stages {} and {}, each with first "
            "values of its own; join them with TieTo, and bind modules that have equal names in "
            "the same order on all ranks",
            parameter.name, first, stage);
      }
      holders.push_back(stage);
    }
  }
  for (const auto& [name, holders] : holders_) {
    std::vector<DeviceMesh> earlier;
    for (const int stage : holders) {
      if (stages.Runs(stage)) StateOf(CopyOf(stage, name)).EnsureTraining().tie = {name, earlier};
      earlier.push_back(stages[stage].mesh);
    }
  }
  for (const std::string& name : tied) {
    if (first_seen.contains(name) || stages.own().empty()) continue;
    Fail("pipeline: {:?} is listed as tied, but no stage has such a parameter", name);
  }
}

void TiedGradients::ListOwnParameters() {
  absl::flat_hash_set<const TensorState*> seen;
  for (const int stage : stages_.own()) {
    for (const auto& [name, tensor] : stages_[stage].parameters) {
      if (tensor.mesh() != stages_[stage].mesh) {
        Fail("pipeline: stage {} is on {}, but its parameter {:?} is {}", stage,
             stages_[stage].mesh, name, tensor.spec());
      }
      if (seen.insert(&StateOf(tensor)).second) own_[stage].push_back({name, tensor});
    }
  }
}

const DTensor& TiedGradients::CopyOf(int stage, const std::string& name) const {
  return std::ranges::find(own_[stage], name, &Values::Entry::name)->tensor;
}

void TiedGradients::Reopen() {
  if (!std::exchange(totals_shared_, false)) return;
  for (const auto& [name, holders] : holders_) {
    for (const int stage : std::span(holders).subspan(1)) {
      if (stages_.Runs(stage)) CopyOf(stage, name).SetGrad({});
    }
  }
}

Signature TiedGradients::GradientsOf(int stage) const {
  Signature gradients;
  for (const auto& [name, parameter] : own_[stage]) {
    if (!holders_.contains(name)) continue;
    gradients.push_back({name, GradSpec(parameter.spec()), parameter.grad().defined()});
  }
  return gradients;
}

// Every copy receives every other's gradient and adds them in the stages' order, so that all get
// the same bits.
void TiedGradients::Sum() {
  const NoGradScope no_grad(stages_.world());
  totals_shared_ = true;
  std::set<std::pair<int, int>> pairs;
  for (const auto& [name, holders] : holders_) {
    for (const int from : holders) {
      for (const int to : holders) pairs.emplace(from, to);
    }
  }
  std::map<int, Signature> gradients;
  for (const auto& [from, to] : pairs) {
    if (stages_.Runs(from))
      channel_.Send(from, to, StageMetadataChannel::kUnnumbered, {GradientsOf(from)});
  }
  for (const auto& [from, to] : pairs) {
    if (stages_.Runs(to))
      gradients[from] = channel_.Receive(from, to, StageMetadataChannel::kUnnumbered).values;
  }

  std::vector<StageTransfer> transfers;
  std::vector<DTensor> recipients;
  for (const auto& [name, holders] : holders_) {
    const auto of = [&, &name = name](int stage) {
      return *std::ranges::find(gradients[stage], name, &ValueSpec::name);
    };
    for (const int to : holders) {
      for (const int from : holders) {
        if ((!stages_.Runs(from) && !stages_.Runs(to)) || !of(from).requires_grad) continue;
        transfers.push_back({from, to, of(from).spec, of(to).spec,
                             stages_.Runs(from) ? CopyOf(from, name).grad() : DTensor()});
        recipients.push_back(stages_.Runs(to) ? CopyOf(to, name) : DTensor());
      }
    }
  }
  const std::vector<DTensor> parts = transport_.Start(transfers).Wait();
  const TensorState* adding_to = nullptr;
  for (size_t i = 0; i < parts.size(); ++i) {
    const DTensor& parameter = recipients[i];
    if (!parameter.defined() || FindLeaf(parameter) == nullptr) continue;
    const bool is_first = std::exchange(adding_to, &StateOf(parameter)) != &StateOf(parameter);
    parameter.SetGrad(is_first ? parts[i] : parameter.grad() + parts[i]);
  }
}

}  // namespace weft::internal
