#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/dtensor/named_tensor.h"

namespace weft {

namespace kernels {
struct UpdateSlot;
}  // namespace kernels

// The weight decay of the parameter with this name.
using WeightDecayRule = std::function<double(std::string_view name)>;

// Updates parameters from their gradients, in one kernel call for all that have taken as many
// steps. Its state is placed like the parameters, so place them first. A frozen parameter has no
// state until it gets a gradient, and those on other ranks are left out.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  virtual ~Optimizer();

  // Gradients that are still Partial are reduced first, which is collective. They are read times
  // `grad_scale`, a replicated scalar such as ClipScale gives. A parameter without a gradient stays
  // as it is.
  void Step(const DTensor& grad_scale = {});
  // Frees the gradients.
  void ZeroGrad();

  double rate() const { return *rate_; }
  void set_rate(double rate);
  // How often Step has been called. Each parameter also counts the steps that updated it.
  int64_t steps() const { return *steps_; }

  // Handles to all that a checkpoint must hold, to save or to load into: "optimizer.step", and for
  // each parameter "optimizer.KIND.NAME", "optimizer.steps.NAME" and "optimizer.rate.NAME". It is
  // complete from the start, but the state of a parameter that was never trained has no values.
  NamedTensors State() const;

 protected:
  // `kinds` names the state tensors that each parameter has: at most two.
  Optimizer(const NamedTensors& parameters, double rate, double weight_decay,
            const WeightDecayRule& rule, std::vector<std::string> kinds);

 private:
  struct Entry {
    std::string name;
    DTensor parameter;
    Spec spec;
    std::array<DTensor, 2> state;
    double weight_decay;
    std::shared_ptr<int64_t> steps = std::make_shared<int64_t>(0);
  };

  // `step` counts this update of the slots' parameters, from 1.
  virtual void Update(Device& device, std::span<const kernels::UpdateSlot> slots, int64_t step,
                      const Tensor& grad_scale) const = 0;

  std::vector<Entry> entries_;
  std::vector<std::string> kinds_;
  std::vector<kernels::UpdateSlot> slots_;  // Empty between steps; kept for its memory.
  // State() wraps these numbers, so that loading into its tensors sets them.
  std::shared_ptr<double> rate_ = std::make_shared<double>(0);
  std::shared_ptr<int64_t> steps_ = std::make_shared<int64_t>(0);
};

struct AdamWOptions {
  double rate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  double weight_decay = 0;
  WeightDecayRule weight_decay_of;  // If set, it replaces `weight_decay`.
};

// Adam with decoupled weight decay. Its state is "exp_avg" and "exp_avg_sq", in f32 for 16-bit
// parameters.
class AdamW final : public Optimizer {
 public:
  explicit AdamW(const NamedTensors& parameters, const AdamWOptions& options = {});

 private:
  void Update(Device& device, std::span<const kernels::UpdateSlot> slots, int64_t step,
              const Tensor& grad_scale) const override;

  double beta1_, beta2_, epsilon_;
};

struct SgdOptions {
  double rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  WeightDecayRule weight_decay_of;  // If set, it replaces `weight_decay`.
};

// Gradient descent, with weight decay added to the gradient. With momentum, its state is
// "momentum_buffer".
class Sgd final : public Optimizer {
 public:
  explicit Sgd(const NamedTensors& parameters, const SgdOptions& options = {});

 private:
  void Update(Device& device, std::span<const kernels::UpdateSlot> slots, int64_t step,
              const Tensor& grad_scale) const override;

  double momentum_;
};

}  // namespace weft
