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

Signature TiedGradients::PartsOf(int stage, const PartOf& part_of,
                                 std::optional<DType> dtype) const {
  Signature gradients;
  for (const auto& [name, parameter] : own_[stage]) {
    if (!holders_.contains(name)) continue;
    gradients.push_back({name, GradSpec(parameter.spec()).With(dtype.value_or(parameter.dtype())),
                         part_of(parameter).defined()});
  }
  return gradients;
}

std::vector<TiedGradients::Part> TiedGradients::Exchange(const PartOf& part_of,
                                                         std::optional<DType> dtype) {
  std::set<std::pair<int, int>> pairs;
  for (const auto& [name, holders] : holders_) {
    for (const int from : holders) {
      for (const int to : holders) pairs.emplace(from, to);
    }
  }
  std::map<int, Signature> gradients;
  for (const auto& [from, to] : pairs) {
    if (stages_.Runs(from))
      channel_.Send(from, to, StageMetadataChannel::kUnnumbered, {PartsOf(from, part_of, dtype)});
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
                             stages_.Runs(from) ? part_of(CopyOf(from, name)) : DTensor()});
        recipients.push_back(stages_.Runs(to) ? CopyOf(to, name) : DTensor());
      }
    }
  }
  const std::vector<DTensor> tensors = transport_.Start(transfers).Wait();
  std::vector<Part> parts;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const DTensor& copy = recipients[i];
    if (copy.defined() && FindLeaf(copy) != nullptr) parts.push_back({copy, tensors[i]});
  }
  return parts;
}

// Every copy adds the gradients in the stages' order, so that all get the same bits.
void TiedGradients::Sum() {
  const NoGradScope no_grad(stages_.world());
  totals_shared_ = true;
  const TensorState* adding_to = nullptr;
  for (const auto& [copy, part] : Exchange(&DTensor::grad)) {
    const bool is_first = std::exchange(adding_to, &StateOf(copy)) != &StateOf(copy);
    copy.SetGrad(is_first ? part : copy.grad() + part);
  }
}

void TiedGradients::Merge(exact::GradientBins& bins) {
  const auto exchange = [&](int word, DType dtype) {
    const auto word_of = [&](const DTensor& copy) {
      const std::optional<exact::BinnedSum>* sum = bins.Find(copy);
      return sum != nullptr && *sum ? (*sum)->words()[word] : DTensor();
    };
    return Exchange(word_of, dtype);
  };
  const std::vector<Part> words[] = {exchange(0, DType::kI32), exchange(1, DType::kI64),
                                     exchange(2, DType::kI64)};
  for (const Part& part : words[0]) bins.Find(part.recipient)->reset();
  for (size_t i = 0; i < words[0].size(); ++i) {
    const exact::BinnedSum part({words[0][i].tensor, words[1][i].tensor, words[2][i].tensor});
    std::optional<exact::BinnedSum>& sum = *bins.Find(words[0][i].recipient);
    sum ? sum->Merge(part) : void(sum.emplace(part.words()));
  }
}

}  // namespace weft::internal
