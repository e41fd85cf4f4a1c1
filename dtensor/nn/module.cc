#include "weft/dtensor/nn/module.h"

#include <absl/container/flat_hash_set.h>
#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <typeinfo>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/recompute.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/gradients.h"
#include "weft/dtensor/scopes.h"
#include "weft/kernels/trace.h"

namespace weft::internal {
namespace {

std::string Join(std::string_view outer, std::string_view inner) {
  return fmt::format("{}{}{}", outer, outer.empty() || inner.empty() ? "" : ".", inner);
}

std::string Describe(const nn::Module& module) {
  return module.path().empty() ? "the module" : "module " + module.path();
}

std::string ClassOf(const nn::Module& module) {
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(typeid(module).name(), nullptr, nullptr, nullptr), std::free);
  const std::string name = demangled.get();
  const size_t scope = name.substr(0, name.find('<')).rfind("::");
  return scope == std::string::npos ? name : name.substr(scope + 2);
}

}  // namespace

struct ModuleInternals {
  using Module = nn::Module;
  using Tensors = Module::Tensors;

  static Tensors CallFrom(Module& m, size_t layer, const Tensors& inputs,
                          const nn::Arguments& arguments) {
    if (layer < m.wrappers_.size()) {
      return m.wrappers_[layer].second(inputs, [&m, layer, arguments](const Tensors& passed) {
        return CallFrom(m, layer + 1, passed, arguments);
      });
    }
    if ((!m.recompute_ && !m.selective_) || inputs.empty()) return RunForward(m, inputs, arguments);
    return (m.recompute_ ? Recompute : SelectiveRecompute)(
        [&m, arguments](const Tensors& passed) { return RunForward(m, passed, arguments); },
        inputs);
  }

  static Tensors RunForward(Module& m, const Tensors& inputs, const nn::Arguments& arguments) {
    const Context& context = Context::Of(WorldFor(m, inputs));
    if (context.captures != nullptr) context.captures->AddFlag(m.training_);
    const ScopedValue<nn::Arguments> given(m.arguments_, arguments);
    return m.Forward(inputs);
  }

  static World& WorldFor(const Module& m, const Tensors& inputs) {
    return m.bound() || inputs.empty() ? m.world() : inputs[0].world();
  }

  static void CheckNewName(Module& m, const std::string& name) {
    if (name.empty() || name.find('*') != std::string::npos) {
      Fail("{:?} cannot name a part of {}: a name is not empty and has no '*'", name, Describe(m));
    }
    if (m.FindOwnParameter(name) != nullptr || std::ranges::count(m.child_names_, name) != 0) {
      Fail("{} has two parts named {:?}", Describe(m), name);
    }
  }

  static nn::Parameter& AddMember(Module& m, std::string name, const Shape& shape,
                                  const nn::Init& init, DType dtype, bool buffer) {
    CheckNewName(m, name);
    std::unique_ptr<nn::Parameter> parameter(
        new nn::Parameter(Join(m.path_, name), shape, init, dtype, buffer));
    return *m.members_.emplace_back(std::move(name), std::move(parameter)).second;
  }

  static void Prefix(Module& m, std::string_view path) {
    m.path_ = Join(path, m.path_);
    m.claim_->Rename(m.path_);
    for (const auto& [name, parameter] : m.members_) parameter->Prefix(path);
    for (Module* child : m.named_children_) Prefix(*child, path);
  }

  static void Print(const Module& m, const std::string& indent, std::string& text) {
    text += ClassOf(m);
    for (const auto& [name, member] : m.members_) {
      text += fmt::format("\n{}{}: ", indent, name);
      text += member->bound() ? fmt::to_string(member->spec())
                              : fmt::format("{}{}", member->dtype(), member->shape());
      if (member->frozen()) text += member->is_buffer() ? " (buffer)" : " (frozen)";
      if (member->name() != Join(m.path_, name)) text += " (tied to " + member->name() + ")";
    }
    for (size_t i = 0; i < m.children_.size(); ++i) {
      text += fmt::format("\n{}{}: ", indent, m.child_names_[i]);
      Print(*m.children_[i], indent + "  ", text);
    }
  }
};

}  // namespace weft::internal

namespace weft::nn {

using internal::Describe;
using internal::ModuleInternals;

Module::Module() : claim_(std::make_unique<internal::NameClaim>()) {}
Module::~Module() = default;

Module::Tensors Module::operator()(const Tensors& inputs, const Arguments& arguments) {
  World& here = ModuleInternals::WorldFor(*this, inputs);
  internal::Context& context = internal::Context::Of(here);
  const internal::ScopedValue<uint64_t> random(context.random.path, claim_->Key(path_));
  const internal::ScopedValue<bool> in_module(context.in_module, true);
  std::optional<internal::ScopedValue<bool>> evaluating;
  if (context.evaluating) evaluating.emplace(*training_, false);
  const TraceSpan span(path_.empty() ? nullptr : here.tracer(), path_, /*is_module=*/true);
  Tensors outputs = ModuleInternals::CallFrom(*this, 0, inputs, arguments);
  if (context.is_exact()) internal::exact::SeparateRepeats(outputs);
  return outputs;
}

DTensor Module::operator()(const DTensor& input, const Arguments& arguments) {
  Tensors outputs = (*this)(Tensors{input}, arguments);
  if (outputs.size() != 1) {
    Fail("{} returns {} tensors: call it with a list to get them all", Describe(*this),
         outputs.size());
  }
  return std::move(outputs[0]);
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
    for (const auto& [name, parameter] : module->members_) {
      if (seen.insert(parameter->key()).second) parameters.push_back(parameter.get());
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
  for (const auto& [own_name, parameter] : members_) {
    if (own_name == name) return parameter.get();
  }
  return nullptr;
}

std::vector<std::string> Module::OwnParameterNames() const {
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const auto& [name, parameter] : members_) names.push_back(name);
  return names;
}

void Module::Bind(World& world, const DeviceMesh& mesh, std::optional<DeviceKind> device) {
  internal::Context::Of(world).CheckMesh(mesh);
  std::vector<internal::NameClaim*> claims;
  for (Module* module : Modules()) {
    module->world_ = &world;
    module->mesh_ = mesh;
    module->device_ = device.value_or(world.default_device());
    for (const auto& [name, parameter] : module->members_) {
      parameter->Bind(world, mesh, module->device_);
      parameter->claim().Claim(world, parameter->name());
      claims.push_back(&parameter->claim());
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
  if (!bound()) Fail("{} is on no mesh yet: call Bind on it first", Describe(*this));
  return *world_;
}

const DeviceMesh& Module::mesh() const {
  if (!mesh_) Fail("{} is on no mesh yet: call Bind on it first", Describe(*this));
  return *mesh_;
}

DeviceKind Module::device() const {
  world();
  return device_;
}

void Module::Wrap(Level level, Wrapper wrapper) {
  const auto at = std::ranges::lower_bound(wrappers_, level, {}, &std::pair<Level, Wrapper>::first);
  wrappers_.insert(at, {level, std::move(wrapper)});
}

Parameter& Module::AddParameter(std::string name, const Shape& shape, const Init& init) {
  return ModuleInternals::AddMember(*this, std::move(name), shape, init, DType::kF32, false);
}

Parameter& Module::AddBuffer(std::string name, const Shape& shape, const Init& init, DType dtype) {
  return ModuleInternals::AddMember(*this, std::move(name), shape, init, dtype, true);
}

Module& Module::AddModule(const std::string& name, std::shared_ptr<Module> child) {
  if (child == nullptr) Fail("{} was given no module for {:?}", Describe(*this), name);
  if (const std::vector<Module*> below = child->Modules(); std::ranges::count(below, this) != 0) {
    Fail("{} cannot hold itself as {:?}", Describe(*this), name);
  }
  ModuleInternals::CheckNewName(*this, name);
  child_names_.push_back(name);
  if (!std::exchange(child->named_, true)) {
    ModuleInternals::Prefix(*child, internal::Join(path_, name));
    named_children_.push_back(child.get());
  }
  return *children_.emplace_back(std::move(child));
}

const DTensor& Module::Only(const Tensors& inputs) const {
  if (inputs.size() != 1) Fail("{} takes one tensor, not {}", Describe(*this), inputs.size());
  return inputs[0];
}

std::string format_as(const Module& module) {
  std::string text;
  ModuleInternals::Print(module, "  ", text);
  return text;
}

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
