// The optimizers that are kernels: AdamW, Sgd and Adagrad.

#include <cmath>
#include <map>
#include <tuple>

#include "weft/dtensor/autograd/sparse_gradient.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/optim/optimizer_entry.h"
#include "weft/kernels/builtin/optimizers.h"
#include "weft/kernels/builtin/row_updates.h"

namespace weft {
namespace {

using internal::BelowOne;
using internal::NotNegative;
using internal::OptimizerEntry;
using Entries = std::span<const OptimizerEntry* const>;
using UpdateSlots = std::span<const kernels::UpdateSlot>;

template <typename Options>
OptimizerOptions CommonOptions(const Options& options) {
  return {options.rate, options.weight_decay, options.weight_decay_of, options.groups};
}

// What the parameters of one kernel call share.
struct KernelStep {
  KernelStep(const OptimizerEntry& entry, double base_rate, const DTensor& scale)
      : device(entry.parameter.local().device()),
        rate(base_rate * entry.rate_factor),
        step(*entry.steps),
        grad_scale(scale.defined() ? scale.local().Cast(DType::kF64).To(device) : Tensor()) {}

  Device& device;
  double rate;
  int64_t step;
  Tensor grad_scale;
};

Tensor StateShard(const OptimizerEntry& entry, size_t kind) {
  return kind < entry.state.size() ? internal::AllocatedState(entry.state[kind]) : Tensor();
}

// `on_rows`, if set, takes each sparse gradient for which rows without one would not change.
void UpdateInKernels(
    Entries entries, double rate, const DTensor& scale,
    const std::function<void(const KernelStep&, UpdateSlots)>& on_slots,
    const std::function<void(const KernelStep&, const kernels::RowSlot&)>& on_rows) {
  std::map<std::tuple<DeviceKind, int64_t, double>, std::vector<const OptimizerEntry*>> calls;
  for (const OptimizerEntry* entry : entries) {
    const DTensor& table = entry->parameter;
    const internal::GradientRows* rows =
        on_rows && entry->weight_decay == 0 ? internal::SparseGradientOf(table) : nullptr;
    if (rows == nullptr) {
      calls[{entry->spec.device(), *entry->steps, entry->rate_factor}].push_back(entry);
      continue;
    }
    on_rows({*entry, rate, scale}, {internal::MutableLocal(table), StateShard(*entry, 0), rows->ids,
                                    rows->values, table.box().offset[0]});
  }
  for (const auto& [key, members] : calls) {
    std::vector<kernels::UpdateSlot> slots;
    slots.reserve(members.size());
    for (const OptimizerEntry* entry : members) {
      slots.push_back({internal::MutableLocal(entry->parameter),
                       entry->parameter.grad().local().Contiguous(), StateShard(*entry, 0),
                       StateShard(*entry, 1), entry->weight_decay});
    }
    on_slots({*members.front(), rate, scale}, slots);
  }
}

}  // namespace

AdamW::AdamW(const NamedTensors& parameters, const AdamWOptions& options)
    : Optimizer(parameters, CommonOptions(options), {"exp_avg", "exp_avg_sq"}),
      beta1_(BelowOne("beta1", options.beta1)),
      beta2_(BelowOne("beta2", options.beta2)),
      epsilon_(NotNegative("epsilon", options.epsilon)) {}

void AdamW::UpdateEntries(Entries entries, const DTensor& grad_scale) {
  const auto on_slots = [&](const KernelStep& call, UpdateSlots slots) {
    call.device.Run(kernels::AdamW{{.rate = call.rate,
                                    .beta1 = beta1_,
                                    .beta2 = beta2_,
                                    .epsilon = epsilon_,
                                    .correction1 = 1 - std::pow(beta1_, call.step),
                                    .correction2 = 1 - std::pow(beta2_, call.step)},
                                   slots,
                                   call.grad_scale});
  };
  UpdateInKernels(entries, rate(), grad_scale, on_slots, nullptr);
}

Sgd::Sgd(const NamedTensors& parameters, const SgdOptions& options)
    : Optimizer(parameters, CommonOptions(options),
                std::vector<std::string>(options.momentum != 0 ? 1 : 0, "momentum_buffer")),
      momentum_(NotNegative("the momentum", options.momentum)) {}

void Sgd::UpdateEntries(Entries entries, const DTensor& grad_scale) {
  const auto on_slots = [&](const KernelStep& call, UpdateSlots slots) {
    call.device.Run(kernels::Sgd{{call.rate, momentum_}, slots, call.grad_scale});
  };
  const auto on_rows = [](const KernelStep& call, const kernels::RowSlot& slot) {
    call.device.Run(kernels::SgdOnRows{call.rate, slot, call.grad_scale});
  };
  UpdateInKernels(entries, rate(), grad_scale, on_slots, momentum_ == 0 ? +on_rows : nullptr);
}

Adagrad::Adagrad(const NamedTensors& parameters, const AdagradOptions& options)
    : Optimizer(parameters, CommonOptions(options), {"sum"}),
      rate_decay_(NotNegative("the rate's decay", options.rate_decay)),
      initial_sum_(NotNegative("the initial sum", options.initial_sum)),
      epsilon_(NotNegative("epsilon", options.epsilon)) {}

void Adagrad::UpdateEntries(Entries entries, const DTensor& grad_scale) {
  const auto args = [&](const KernelStep& call) -> kernels::AdagradArgs {
    return {call.rate / (1 + static_cast<double>(call.step - 1) * rate_decay_), epsilon_,
            initial_sum_};
  };
  UpdateInKernels(
      entries, rate(), grad_scale,
      [&](const KernelStep& call, UpdateSlots slots) {
        call.device.Run(kernels::Adagrad{args(call), slots, call.grad_scale});
      },
      [&](const KernelStep& call, const kernels::RowSlot& slot) {
        call.device.Run(kernels::AdagradOnRows{args(call), slot, call.grad_scale});
      });
}

}  // namespace weft
