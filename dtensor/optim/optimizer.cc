#include "weft/dtensor/optim/optimizer.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/sparse_gradient.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/optim/optimizer_entry.h"
#include "weft/dtensor/parallel/gradient_reducer.h"
#include "weft/dtensor/parallel/parameter_list.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/fill.h"

namespace weft::internal {

double NotNegative(std::string_view what, double value) {
  if (!std::isfinite(value) || value < 0) Fail("{} must be 0 or more, not {}", what, value);
  return value;
}

double BelowOne(std::string_view what, double value) {
  if (NotNegative(what, value) >= 1) Fail("{} must be less than 1, not {}", what, value);
  return value;
}

const Tensor& AllocatedState(const DTensor& state) {
  if (!state.has_local()) {
    StateOf(state).local = Context::Of(state).Empty(state.spec()).local();
    state.local().device().Run(kernels::Fill{0, state.local()});
  }
  return MutableLocal(state);
}

Tensor WideScaled(const Tensor& grad, const DTensor& scale) {
  const Tensor wide = grad.Cast(Widened(grad.dtype()));
  Device& device = wide.device();
  Tensor scaled = Tensor::Empty(device, wide.shape(), wide.dtype());
  device.Run(kernels::Binary{kernels::BinaryFn::kMul, wide,
                             scale.local().Cast(wide.dtype()).To(device), scaled});
  return scaled;
}

}  // namespace weft::internal

namespace weft {
namespace {

using internal::Context;
using internal::NotNegative;
using internal::OptimizerEntry;
using internal::WrappedNumber;

void CheckScale(const DTensor& scale) {
  if (scale.ndim() != 0 || scale.spec().has_partial() || !IsFloat(scale.dtype())) {
    Fail("the gradient scale must be a replicated float scalar, not {}", scale.spec());
  }
}

bool IsInGroup(const ParameterGroup& group, const std::string& name) {
  return fnmatch(group.names.c_str(), name.c_str(), 0) == 0;
}

void CheckGroups(const NamedTensors& parameters, const OptimizerOptions& options) {
  for (const ParameterGroup& group : options.groups) {
    const auto matches = [&](const auto& parameter) { return IsInGroup(group, parameter.first); };
    if (!parameters.empty() && std::ranges::none_of(parameters, matches)) {
      Fail("the group {:?} matches none of the {} parameters, which have names like {}",
           group.names, parameters.size(), parameters.front().first);
    }
    if (group.rate && options.rate == 0) {
      Fail("the rate of the group {:?} follows the optimizer's, which therefore cannot start at 0",
           group.names);
    }
  }
}

void CheckKinds(const std::vector<std::string>& kinds) {
  for (const std::string& kind : kinds) {
    if (kind.empty() || kind == "rate" || kind == "steps" || std::ranges::count(kinds, kind) > 1) {
      Fail("an optimizer's state needs names that differ and are not rate or steps, not {:?}",
           kind);
    }
  }
}

// Stores each value in its target, unless it is that tensor and so was changed in place. One value
// may be another's target, so all are taken before any is written.
void StoreUpdated(std::vector<DTensor> targets, std::vector<DTensor> values,
                  std::string_view name) {
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!values[i].defined() || values[i].shape() != targets[i].shape()) {
      Fail("the update of {} must leave tensors of its shape, {}", name, targets[i].shape());
    }
    const bool in_place = &internal::StateOf(values[i]) == &internal::StateOf(targets[i]);
    values[i] = in_place ? DTensor() : values[i].Detach();
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (values[i].defined()) CopyInto(targets[i], values[i]);
  }
}

DTensor WideScaledGrad(const DTensor& parameter, const DTensor& scale) {
  const DTensor grad = internal::CastShard(parameter.grad(), Widened(parameter.dtype()));
  if (!scale.defined()) return grad.Detach();
  return Context::Of(grad).Make(grad.spec(), internal::WideScaled(grad.local(), scale));
}

}  // namespace

Optimizer::Optimizer(const NamedTensors& parameters, const OptimizerOptions& options,
                     std::vector<std::string> kinds)
    : kinds_(std::move(kinds)) {
  set_rate(options.rate);
  CheckGroups(parameters, options);
  CheckKinds(kinds_);
  for (const auto& [name, parameter] : internal::HeldParameters(parameters)) {
    const Spec& spec = parameter.spec();
    if (spec.has_partial() && !parameter.requires_grad()) continue;
    if (spec.has_partial()) Fail("parameter {} is {}: a Partial cannot be trained", name, spec);
    OptimizerEntry entry = {name, parameter, spec};
    double decay = options.weight_decay_of ? options.weight_decay_of(name) : options.weight_decay;
    for (const ParameterGroup& group : options.groups) {
      if (!IsInGroup(group, name)) continue;
      if (group.rate) entry.rate_factor = NotNegative("a group's rate", *group.rate) / options.rate;
      decay = group.weight_decay.value_or(decay);
      break;
    }
    entry.weight_decay = NotNegative("the weight decay", decay);
    entry.state.resize(kinds_.size());
    for (DTensor& state : entry.state) {
      state = Context::Of(parameter).Make(spec.With(Widened(spec.dtype())), Tensor());
      internal::StateOf(state).EnsureTraining().zero_if_absent = true;
      if (parameter.requires_grad()) internal::AllocatedState(state);
    }
    entries_.push_back(std::move(entry));
  }
}

Optimizer::~Optimizer() = default;

void Optimizer::set_rate(double rate) { *rate_ = NotNegative("the learning rate", rate); }

void Optimizer::Step(const DTensor& grad_scale) {
  if (grad_scale.defined()) CheckScale(grad_scale);
  NamedTensors parameters;
  for (const OptimizerEntry& entry : entries_) {
    parameters.emplace_back(entry.name, entry.parameter);
    if (entry.parameter.spec() != entry.spec) {
      Fail(
          "parameter {} was {} when the optimizer was made, and is now {}: bind and place it first",
          entry.name, entry.spec, entry.parameter.spec());
    }
  }
  internal::ReduceGradients(parameters);
  ++*steps_;
  std::vector<const OptimizerEntry*> updated;
  for (const OptimizerEntry& entry : entries_) {
    if (!internal::HasGradient(entry.parameter)) continue;
    ++*entry.steps;
    updated.push_back(&entry);
  }
  UpdateEntries(updated, grad_scale);
}

void Optimizer::ZeroGrad() {
  for (const OptimizerEntry& entry : entries_) entry.parameter.SetGrad({});
}

NamedTensors Optimizer::State() const {
  NamedTensors state;
  if (entries_.empty()) return state;
  Context& context = Context::Of(entries_.front().parameter);
  const DeviceMesh here({}, {context.rank()});
  state.emplace_back("optimizer.step", WrappedNumber(context, steps_, here));
  for (const OptimizerEntry& entry : entries_) {
    for (size_t i = 0; i < kinds_.size(); ++i) {
      state.emplace_back(fmt::format("optimizer.{}.{}", kinds_[i], entry.name), entry.state[i]);
    }
    // The states of optimizers with different rates can be joined, so it has no name in common.
    state.emplace_back("optimizer.rate." + entry.name,
                       WrappedNumber(context, rate_, entry.spec.mesh()));
    if (kinds_.empty()) continue;
    state.emplace_back("optimizer.steps." + entry.name,
                       WrappedNumber(context, entry.steps, entry.spec.mesh()));
  }
  return state;
}

void CustomOptimizer::UpdateEntries(std::span<const OptimizerEntry* const> entries,
                                    const DTensor& grad_scale) {
  for (const OptimizerEntry* entry : entries) {
    const internal::ScopedValue<bool> no_grad(Context::Of(entry->parameter).grad_enabled, false);
    for (const DTensor& state : entry->state) internal::AllocatedState(state);
    ParameterUpdate update = {.name = entry->name,
                              .parameter = entry->parameter,
                              .grad = WideScaledGrad(entry->parameter, grad_scale),
                              .state = entry->state,
                              .rate = rate() * entry->rate_factor,
                              .weight_decay = entry->weight_decay,
                              .step = *entry->steps};
    Update(update);
    update.state.resize(entry->state.size());
    update.state.push_back(update.parameter);
    std::vector<DTensor> targets = entry->state;
    targets.push_back(entry->parameter);
    StoreUpdated(std::move(targets), std::move(update.state), entry->name);
  }
}

}  // namespace weft
