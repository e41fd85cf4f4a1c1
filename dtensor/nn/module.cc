#include "weft/dtensor/nn/module.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/recompute.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/scopes.h"
#include "weft/kernels/trace.h"

namespace weft::nn {
namespace {

std::string Join(std::string_view outer, std::string_view inner) {
  return fmt::format("{}{}{}", outer, outer.empty() || inner.empty() ? "" : ".", inner);
}

}  // namespace

Module::Module() : claim_(std::make_unique<internal::NameClaim>()) {}
Module::~Module() = default;

Module::Tensors Module::operator()(const Tensors& inputs, const Arguments& arguments) {
  World& here = WorldFor(inputs);
  internal::Context& context = internal::Context::Of(here);
  const internal::ScopedValue<uint64_t> random(context.random.path, claim_->Key(path_));
  const internal::ScopedValue<bool> in_module(context.in_module, true);
  std::optional<internal::ScopedValue<bool>> evaluating;
  if (context.evaluating) evaluating.emplace(*training_, false);
  const TraceSpan span(path_.empty() ? nullptr : here.tracer(), path_);
  return CallFrom(0, inputs, arguments);
}

DTensor Module::operator()(const DTensor& input, const Arguments& arguments) {
  Tensors outputs = (*this)(Tensors{input}, arguments);
  if (outputs.size() != 1) {
    Fail("{} returns {} tensors: call it with a list to get them all", Describe(), outputs.size());
  }
  return std::move(outputs[0]);
}

Module::Tensors Module::CallFrom(size_t layer, const Tensors& inputs, const Arguments& arguments) {
  if (layer < wrappers_.size()) {
    return wrappers_[layer].wrapper(inputs, [this, layer, arguments](const Tensors& passed) {
      return CallFrom(layer + 1, passed, arguments);
    });
  }
  if ((!recompute_ && !selective_) || inputs.empty()) return RunForward(inputs, arguments);
  return (recompute_ ? Recompute : SelectiveRecompute)(
      [this, arguments](const Tensors& passed) { return RunForward(passed, arguments); }, inputs);
}

Module::Tensors Module::RunForward(const Tensors& inputs, const Arguments& arguments) {
  const internal::Context& context = internal::Context::Of(WorldFor(inputs));
  if (context.captures != nullptr) context.captures->AddFlag(training_);
  const internal::ScopedValue<Arguments> given(arguments_, arguments);
  return Forward(inputs);
}

World& Module::WorldFor(const Tensors& inputs) const {
  return bound() || inputs.empty() ? world() : inputs[0].world();
}

std::vector<Module*> Module::Modules() {
  std::vector<Module*> modules;
  absl::flat_hash_set<const void*> seen;
  for (std::vector<Module*> pending = {this}; !pending.empty();) {
    Module* module = pending.back();
    pending.pop_back();
    if (!seen.insert(module).second) continue;
    modules.push_back(module);
    for (auto child = module->children_.rbegin(); child != module->children_.rend(); ++child) {
      pending.push_back(child->get());
    }
  }
  return modules;
}

std::vector<Parameter*> Module::ParametersAndBuffers() {
  std::vector<Parameter*> parameters;
  absl::flat_hash_set<const void*> seen;
  for (const Module* module : Modules()) {
    for (const Member& member : module->members_) {
      if (seen.insert(member.parameter->key()).second) parameters.push_back(member.parameter.get());
    }
  }
  return parameters;
}

std::vector<Parameter*> Module::Parameters() {
  std::vector<Parameter*> parameters = ParametersAndBuffers();
  std::erase_if(parameters, [](const Parameter* parameter) { return parameter->is_buffer(); });
  return parameters;
}

std::vector<Parameter*> Module::Buffers() {
  std::vector<Parameter*> buffers = ParametersAndBuffers();
  std::erase_if(buffers, [](const Parameter* parameter) { return !parameter->is_buffer(); });
  return buffers;
}

Parameter* Module::FindOwnParameter(std::string_view name) {
  const auto found = std::ranges::find(members_, name, &Member::name);
  return found == members_.end() ? nullptr : found->parameter.get();
}

void Module::Bind(World& world, const DeviceMesh& mesh, std::optional<DeviceKind> device) {
  internal::Context::Of(world).CheckMesh(mesh);
  std::vector<internal::NameClaim*> claims;
  for (Module* module : Modules()) {
    module->world_ = &world;
    module->mesh_ = mesh;
    module->device_ = device.value_or(world.default_device());
    for (const Member& member : module->members_) {
      member.parameter->Bind(world, mesh, module->device_);
      member.parameter->claim().Claim(world, member.parameter->name());
      claims.push_back(&member.parameter->claim());
    }
    // A pipeline makes one Sequential for each stage, and their number must change no draw.
    if (dynamic_cast<Sequential*>(module) != nullptr) continue;
    module->claim_->Claim(world, module->path_);
    claims.push_back(module->claim_.get());
  }
  internal::NameClaim::Agree(world, mesh, claims);
}

void Module::Initialize() {
  for (Parameter* parameter : ParametersAndBuffers()) {
    if (!parameter->filled()) parameter->Initialize();
  }
}

void Module::SetDType(DType dtype) {
  if (!IsFloat(dtype)) Fail("parameters need a float dtype, not {}", dtype);
  for (Parameter* parameter : Parameters()) parameter->SetDType(dtype);
}

void Module::Train(bool training) {
  for (Module* module : Modules()) *module->training_ = training;
}

World& Module::world() const {
  if (!bound()) Fail("{} is on no mesh yet: call Bind on it first", Describe());
  return *world_;
}

const DeviceMesh& Module::mesh() const {
  if (!mesh_) Fail("{} is on no mesh yet: call Bind on it first", Describe());
  return *mesh_;
}

DeviceKind Module::device() const {
  world();
  return device_;
}

void Module::Wrap(Level level, Wrapper wrapper) {
  const auto at = std::ranges::lower_bound(wrappers_, level, {}, &LeveledWrapper::level);
  wrappers_.insert(at, {level, std::move(wrapper)});
}

Parameter& Module::AddParameter(std::string name, const Shape& shape, const Init& init) {
  return AddMember(std::move(name), shape, init, DType::kF32, false);
}

Parameter& Module::AddBuffer(std::string name, const Shape& shape, const Init& init, DType dtype) {
  return AddMember(std::move(name), shape, init, dtype, true);
}

Parameter& Module::AddMember(std::string name, const Shape& shape, const Init& init, DType dtype,
                             bool buffer) {
  Claim(name);
  std::unique_ptr<Parameter> parameter(
      new Parameter(Join(path_, name), shape, init, dtype, buffer));
  members_.push_back({std::move(name), std::move(parameter)});
  return *members_.back().parameter;
}

Module& Module::AddModule(const std::string& name, std::shared_ptr<Module> child) {
  if (child == nullptr) Fail("{} was given no module for {:?}", Describe(), name);
  if (const std::vector<Module*> below = child->Modules(); std::ranges::count(below, this) != 0) {
    Fail("{} cannot hold itself as {:?}", Describe(), name);
  }
  Claim(name);
  if (!std::exchange(child->named_, true)) {
    child->Prefix(Join(path_, name));
    named_children_.push_back(child.get());
  }
  return *children_.emplace_back(std::move(child));
}

void Module::Claim(const std::string& name) {
  if (name.empty() || name.find('*') != std::string::npos) {
    Fail("{:?} cannot name a part of {}: a name is not empty and has no '*'", name, Describe());
  }
  if (std::ranges::count(names_, name) != 0) Fail("{} has two parts named {:?}", Describe(), name);
  names_.push_back(name);
}

void Module::Prefix(std::string_view path) {
  path_ = Join(path, path_);
  claim_->Rename(path_);
  for (const Member& member : members_) member.parameter->Prefix(path);
  for (Module* child : named_children_) child->Prefix(path);
}

const DTensor& Module::Only(const Tensors& inputs) const {
  if (inputs.size() != 1) Fail("{} takes one tensor, not {}", Describe(), inputs.size());
  return inputs[0];
}

std::string Module::Describe() const { return path_.empty() ? "the module" : "module " + path_; }

Sequential::Sequential(const std::vector<std::shared_ptr<Module>>& layers) {
  for (const std::shared_ptr<Module>& layer : layers) Append(layer);
}

Module& Sequential::Append(std::shared_ptr<Module> layer) {
  return AddModule(std::to_string(children().size()), std::move(layer));
}

Module& Sequential::Append(const std::string& name, std::shared_ptr<Module> layer) {
  return AddModule(name, std::move(layer));
}

Module::Tensors Sequential::Forward(const Tensors& inputs) {
  Tensors tensors = inputs;
  for (const std::shared_ptr<Module>& layer : children()) tensors = (*layer)(tensors, arguments());
  return tensors;
}

}  // namespace weft::nn
