#include "weft/dtensor/optim/optimizer.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/parallel/gradient_reducer.h"
#include "weft/dtensor/parallel/parameter_list.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/optimizers.h"

namespace weft {
namespace {

using internal::Context;
using internal::MutableLocal;

double NotNegative(std::string_view what, double value) {
  if (!std::isfinite(value) || value < 0) Fail("{} must be 0 or more, not {}", what, value);
  return value;
}

double BelowOne(std::string_view what, double value) {
  if (NotNegative(what, value) >= 1) Fail("{} must be less than 1, not {}", what, value);
  return value;
}

// Gives a state tensor its storage, if it has none yet.
const Tensor& Allocated(const DTensor& state) {
  if (!state.has_local()) {
    internal::StateOf(state).local = Context::Of(state).Empty(state.spec()).local();
    state.local().device().Run(kernels::Fill{0, state.local()});
  }
  return MutableLocal(state);
}

// A scalar on the CPU whose memory is `number`, replicated on `mesh`.
template <typename T>
DTensor Wrapped(Context& context, const std::shared_ptr<T>& number, const DeviceMesh& mesh) {
  return context.Make(Spec(mesh, {}, Placements(mesh.ndim(), Replicate()), DTypeOf<T>()),
                      Tensor::Wrap(context.device(DeviceKind::kCpu), number.get(), {}, {},
                                   DTypeOf<T>(), [alive = number] {}));
}

void CheckScale(const DTensor& scale) {
  if (scale.ndim() != 0 || scale.spec().has_partial() || !IsFloat(scale.dtype())) {
    Fail("the gradient scale must be a replicated float scalar, not {}", scale.spec());
  }
}

}  // namespace

Optimizer::Optimizer(const NamedTensors& parameters, double rate, double weight_decay,
                     const WeightDecayRule& rule, std::vector<std::string> kinds)
    : kinds_(std::move(kinds)) {
  set_rate(rate);
  for (const auto& [name, parameter] : internal::HeldParameters(parameters)) {
    const Spec& spec = parameter.spec();
    if (spec.has_partial() && !parameter.requires_grad()) continue;
    if (spec.has_partial()) Fail("parameter {} is {}: a Partial cannot be trained", name, spec);
    Entry entry{name, parameter, spec, {}, 0};
    entry.weight_decay = NotNegative("the weight decay", rule ? rule(name) : weight_decay);
    for (DTensor& state : std::span(entry.state).first(kinds_.size())) {
      state = Context::Of(parameter).Make(spec.With(Widened(spec.dtype())), Tensor());
      internal::StateOf(state).EnsureTraining().zero_if_absent = true;
      if (parameter.requires_grad()) Allocated(state);
    }
    entries_.push_back(std::move(entry));
  }
}

Optimizer::~Optimizer() = default;

void Optimizer::set_rate(double rate) { *rate_ = NotNegative("the learning rate", rate); }

void Optimizer::Step(const DTensor& grad_scale) {
  if (grad_scale.defined()) CheckScale(grad_scale);
  NamedTensors parameters;
  for (const Entry& entry : entries_) {
    parameters.emplace_back(entry.name, entry.parameter);
    if (entry.parameter.spec() != entry.spec) {
      Fail(
          "parameter {} was {} when the optimizer was made, and is now {}: bind and place it first",
          entry.name, entry.spec, entry.parameter.spec());
    }
  }
  internal::ReduceGradients(parameters);
  ++*steps_;
  std::map<std::pair<DeviceKind, int64_t>, std::vector<const Entry*>> by_step;
  for (const Entry& entry : entries_) {
    if (!entry.parameter.grad().defined()) continue;
    by_step[{entry.spec.device(), ++*entry.steps}].push_back(&entry);
  }
  for (const auto& [key, entries] : by_step) {
    // A slot left behind would share its tensors, and the next step would copy them all.
    const absl::Cleanup release = [this] { slots_.clear(); };
    for (const Entry* entry : entries) {
      const auto& [first, second] = entry->state;
      slots_.push_back({MutableLocal(entry->parameter),
                        entry->parameter.grad().local().Contiguous(),
                        first.defined() ? Allocated(first) : Tensor(),
                        second.defined() ? Allocated(second) : Tensor(), entry->weight_decay});
    }
    Device& device = slots_.front().parameter.device();
    Update(device, slots_, key.second,
           grad_scale.defined() ? grad_scale.local().Cast(DType::kF64).To(device) : Tensor());
  }
}

void Optimizer::ZeroGrad() {
  for (const Entry& entry : entries_) entry.parameter.SetGrad({});
}

NamedTensors Optimizer::State() const {
  NamedTensors state;
  if (entries_.empty()) return state;
  Context& context = Context::Of(entries_.front().parameter);
  const DeviceMesh here({}, {context.rank()});
  state.emplace_back("optimizer.step", Wrapped(context, steps_, here));
  for (const Entry& entry : entries_) {
    for (size_t i = 0; i < kinds_.size(); ++i) {
      state.emplace_back(fmt::format("optimizer.{}.{}", kinds_[i], entry.name), entry.state[i]);
    }
    // The states of optimizers with different rates can be joined, so it has no name in common.
    state.emplace_back("optimizer.rate." + entry.name, Wrapped(context, rate_, entry.spec.mesh()));
    if (kinds_.empty()) continue;
    state.emplace_back("optimizer.steps." + entry.name,
                       Wrapped(context, entry.steps, entry.spec.mesh()));
  }
  return state;
}

AdamW::AdamW(const NamedTensors& parameters, const AdamWOptions& options)
    : Optimizer(parameters, options.rate, options.weight_decay, options.weight_decay_of,
                {"exp_avg", "exp_avg_sq"}),
      beta1_(BelowOne("beta1", options.beta1)),
      beta2_(BelowOne("beta2", options.beta2)),
      epsilon_(NotNegative("epsilon", options.epsilon)) {}

void AdamW::Update(Device& device, std::span<const kernels::UpdateSlot> slots, int64_t step,
                   const Tensor& grad_scale) const {
  device.Run(kernels::AdamW{{.rate = rate(),
                             .beta1 = beta1_,
                             .beta2 = beta2_,
                             .epsilon = epsilon_,
                             .correction1 = 1 - std::pow(beta1_, step),
                             .correction2 = 1 - std::pow(beta2_, step)},
                            slots,
                            grad_scale});
}

Sgd::Sgd(const NamedTensors& parameters, const SgdOptions& options)
    : Optimizer(parameters, options.rate, options.weight_decay, options.weight_decay_of,
                std::vector<std::string>(options.momentum != 0 ? 1 : 0, "momentum_buffer")),
      momentum_(NotNegative("the momentum", options.momentum)) {}

void Sgd::Update(Device& device, std::span<const kernels::UpdateSlot> slots, int64_t,
                 const Tensor& grad_scale) const {
  device.Run(kernels::Sgd{{.rate = rate(), .momentum = momentum_}, slots, grad_scale});
}

}  // namespace weft
