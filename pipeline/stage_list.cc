#include "weft/pipeline/stage_list.h"

#include <absl/container/flat_hash_map.h>
#include <absl/log/absl_check.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"

namespace weft::internal {
namespace {

using Declared = std::optional<std::map<std::string, Spec>>;

struct Address {
  int stage = 0;
  std::string name;
};

Address ReadAddress(std::string_view addressed) {
  const size_t colon = addressed.find(':');
  Address address{.name = std::string(addressed.substr(colon + 1))};
  ABSL_CHECK(absl::SimpleAtoi(addressed.substr(0, colon), &address.stage));
  return address;
}

// Each axis keeps the Shard of the sender's axis of the same name.
Placements FollowingAxes(const DeviceMesh& mesh, const Spec& sent) {
  Placements placements;
  for (const MeshAxis& axis : mesh.axes()) {
    const auto same = sent.mesh().FindAxis(axis.name);
    placements.push_back(same ? sent.placement(*same) : Placement(Replicate()));
  }
  return placements;
}

void CheckAsDeclared(int stage, std::string_view role, const Declared& declared,
                     const Values& values) {
  if (!declared) return;
  for (const auto& [name, tensor] : values.entries()) {
    const auto found = declared->find(name);
    if (found == declared->end()) {
      Fail("pipeline: stage {} has the {} {:?}, {}, which it does not declare", stage, role, name,
           tensor.spec());
    }
    if (tensor.spec() != found->second) {
      Fail("pipeline: stage {} declares the {} {:?} as {}, but it is {}", stage, role, name,
           found->second, tensor.spec());
    }
  }
  for (const auto& [name, spec] : *declared) {
    if (values.Find(name) != nullptr) continue;
    Fail("pipeline: stage {} declares the {} {:?} as {}, but it is missing", stage, role, name,
         spec);
  }
}

bool IsLoss(const Stage& stage, const std::string& output) {
  return std::ranges::count(stage.losses, output) > 0;
}

// A name that matches nothing is a typing mistake that would otherwise go unnoticed.
template <typename Names>
void CheckNamesExist(int stage, std::string_view field, const Names& names, const Values& values) {
  for (const std::string& name : names) {
    if (values.Find(name) != nullptr) continue;
    Fail("pipeline: stage {} names {:?} in its {}, but has no such value", stage, name, field);
  }
}

}  // namespace

StageList::StageList(World& world, std::vector<Stage> stages)
    : world_(world), stages_(std::move(stages)) {
  if (stages_.empty()) Fail("pipeline: there are no stages");
  for (int stage = 0; stage < size(); ++stage) {
    stages_[stage].device = stages_[stage].device.value_or(world.default_device());
    CheckStage(stage);
    CheckDeclaredInputs(stage);
    if (Runs(stage)) own_.push_back(stage);
    if (stage == last() || !stages_[stage].losses.empty()) with_loss_.push_back(stage);
  }
  GroupStages();
}

void StageList::CheckStage(int index) const {
  const Stage& stage = stages_[index];
  Context::Of(world_).CheckMesh(stage.mesh);
  if (Runs(index) && !stage.forward) Fail("pipeline: stage {} has no forward function", index);
  for (const auto& [name, to] : stage.skips) {
    if (to > index && to < size()) continue;
    Fail("pipeline: stage {} sends {:?} to stage {}, which is not a later one of the {}", index,
         name, to, size());
  }
  if (index == 0 && !stage.input_placements.empty()) {
    Fail("pipeline: stage 0 cannot have input_placements; it takes the batch as it is placed");
  }
  for (const auto& [name, placements] : stage.input_placements) {
    if (std::ssize(placements) == stage.mesh.ndim() &&
        std::ranges::none_of(placements, &Placement::is_partial)) {
      continue;
    }
    Fail("pipeline: stage {} places {:?} as {}, but needs a Shard or Replicate for each axis of {}",
         index, name, ToString(placements), stage.mesh);
  }
  for (const Declared* declared : {&stage.inputs, &stage.outputs}) {
    if (!*declared) continue;
    for (const auto& [name, spec] : **declared) {
      if (spec.mesh() != stage.mesh) {
        Fail("pipeline: stage {} is on {}, but declares {:?} as {}", index, stage.mesh, name, spec);
      }
      if (declared == &stage.inputs && index > 0 && spec.has_partial()) {
        Fail("pipeline: stage {} declares {:?} as {}, but no input arrives Partial", index, name,
             spec);
      }
    }
  }
}

int StageList::Destination(int stage, const std::string& output) const {
  const auto skip = stages_[stage].skips.find(output);
  return skip == stages_[stage].skips.end() ? stage + 1 : skip->second;
}

int StageList::Producer(int stage, const std::string& input) const {
  int producer = 0;
  while (producer < stage - 1 && Destination(producer, input) != stage) ++producer;
  return producer;
}

void StageList::CheckDeclaredInputs(int stage) const {
  if (stage == 0 || !stages_[stage].inputs) return;
  for (const auto& [name, spec] : *stages_[stage].inputs) {
    const int producer = Producer(stage, name);
    const Declared& offered = stages_[producer].outputs;
    if (offered && (!offered->contains(name) || Destination(producer, name) != stage)) {
      Fail("pipeline: stage {} takes {:?} as {}, but stage {} gives it no such value", stage, name,
           spec, producer);
    }
  }
  for (int producer = 0; producer < stage; ++producer) {
    if (!stages_[producer].outputs) continue;
    for (const auto& [name, spec] : *stages_[producer].outputs) {
      if (IsLoss(stages_[producer], name)) continue;
      if (Destination(producer, name) == stage) CheckArrival(stage, name, spec);
    }
  }
}

void StageList::CheckArrival(int stage, const std::string& name, const Spec& sent) const {
  const auto& declared = *stages_[stage].inputs;
  const auto found = declared.find(name);
  if (found == declared.end()) {
    Fail("pipeline: stage {} gives {:?} as {}, but stage {} takes no such value",
         Producer(stage, name), name, sent, stage);
  }
  if (found->second.shape() != sent.shape() || found->second.dtype() != sent.dtype()) {
    Fail("pipeline: stage {} gives {:?} as {}, but stage {} takes it as {}", Producer(stage, name),
         name, sent, stage, found->second);
  }
}

void StageList::GroupStages() {
  // Each stage is labelled with the first stage that it is joined to.
  std::vector<int> label(size());
  std::iota(label.begin(), label.end(), 0);
  absl::flat_hash_map<int, int> first_stage_on;
  for (int stage = 0; stage < size(); ++stage) {
    const DeviceMesh& mesh = stages_[stage].mesh;
    const auto same = std::ranges::find(stages_, mesh, &Stage::mesh) - stages_.begin();
    if (same < stage) {
      label[stage] = label[same];
      continue;
    }
    representatives_.push_back(stage);
    for (const int rank : mesh.ranks()) {
      const int a = label[first_stage_on.try_emplace(rank, stage).first->second], b = label[stage];
      if (a != b) std::ranges::replace(label, std::max(a, b), std::min(a, b));
    }
  }
  for (int stage = 0, ranks = 0; stage < size(); ++stage) {
    rank_of_stage_.push_back(label[stage] == stage ? ranks++ : rank_of_stage_[label[stage]]);
  }
}

Spec StageList::ArrivalSpec(int index, const ValueSpec& sent) const {
  const Stage& stage = stages_[index];
  const Address address = ReadAddress(sent.name);
  const bool taken = address.stage == index;
  if (taken && stage.inputs) {
    CheckArrival(index, address.name, sent.spec);
    return stage.inputs->at(address.name);
  }
  const bool placed = taken && stage.input_placements.contains(address.name);
  return Spec(
      stage.mesh, sent.spec.shape(),
      placed ? stage.input_placements.at(address.name) : FollowingAxes(stage.mesh, sent.spec),
      sent.spec.dtype(), DeviceOf(index));
}

DTensor StageList::Settled(int stage, const std::string& addressed, const DTensor& output) const {
  if (!output.spec().has_partial()) return output;
  Spec settled = output.spec().Reduced();
  const Placements wanted =
      FollowingAxes(output.mesh(), ArrivalSpec(stage + 1, {addressed, settled}));
  for (int axis = 0; axis < output.mesh().ndim(); ++axis) {
    if (output.spec().placement(axis).is_partial() && wanted[axis].is_shard()) {
      settled = settled.With(axis, Shard(wanted[axis].dim()));
    }
  }
  return output.Redistribute(settled);
}

Values StageList::WithOwnInputs(int stage, Values inputs, const StageInputs& stage_inputs) const {
  for (const auto& [index, own] : stage_inputs) {
    if (index < 0 || index >= size()) {
      Fail("pipeline: there are inputs for stage {}, which is not one of the {}", index, size());
    }
    if (index != stage) continue;
    for (const auto& [name, tensor] : own.entries()) {
      if (tensor.mesh() == stages_[stage].mesh) continue;
      Fail("pipeline: stage {} is on {}, but its own input {:?} is {}", stage, stages_[stage].mesh,
           name, tensor.spec());
    }
    inputs.Add("", own);
  }
  return inputs;
}

StageList::Call StageList::Run(int index, const Values& arrived,
                               const StageInputs& stage_inputs) const {
  const Stage& stage = stages_[index];
  Call call;
  if (index == 0) {
    call.inputs = arrived;
  } else {
    for (const auto& [addressed, tensor] : arrived.entries()) {
      const Address address = ReadAddress(addressed);
      address.stage == index ? call.inputs.Add(address.name, tensor)
                             : call.onward.Add(addressed, tensor);
    }
  }
  CheckAsDeclared(index, "input", stage.inputs, call.inputs);
  CheckNamesExist(index, "input_placements", std::views::keys(stage.input_placements), call.inputs);
  const Values outputs = stage.forward(WithOwnInputs(index, call.inputs, stage_inputs));
  CheckAsDeclared(index, "output", stage.outputs, outputs);
  CheckNamesExist(index, "skips", std::views::keys(stage.skips), outputs);
  CheckNamesExist(index, "losses", stage.losses, outputs);
  for (const auto& [name, tensor] : outputs.entries()) {
    if (tensor.mesh() != stage.mesh) {
      Fail("pipeline: stage {} is on {}, but returned {:?} as {}", index, stage.mesh, name,
           tensor.spec());
    }
    if (IsLoss(stage, name)) {
      call.losses.push_back(tensor);
      continue;
    }
    call.outputs.Add(name, tensor);
    if (index == last()) continue;
    const std::string addressed = fmt::format("{}:{}", Destination(index, name), name);
    call.onward.Add(addressed, Settled(index, addressed, tensor));
  }
  return call;
}

}  // namespace weft::internal
