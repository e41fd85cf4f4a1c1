#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/dtensor/named_tensor.h"

namespace weft {

namespace internal {
struct OptimizerEntry;
}  // namespace internal

// The weight decay of the parameter with this name.
using WeightDecayRule = std::function<double(std::string_view name)>;

// Parameters that have a rate or a weight decay of their own. A parameter belongs to the first
// group that matches it, and a group that matches none of the optimizer's parameters is refused.
struct ParameterGroup {
  // A pattern for whole names, in which '*' stands for any characters: "*.bias" or "head.*".
  std::string names;
  // The group's rate at the start. It follows Optimizer::set_rate in proportion.
  std::optional<double> rate;
  // If this is set, it replaces the optimizer's weight decay.
  std::optional<double> weight_decay;
};

// What every optimizer is told.
struct OptimizerOptions {
  double rate = 1e-3;                  // The learning rate.
  double weight_decay = 0;             // Each optimizer says how it applies this.
  WeightDecayRule weight_decay_of;     // If set, it replaces `weight_decay`.
  std::vector<ParameterGroup> groups;  // Exceptions to the three above.
};

// Updates parameters from their gradients. Its state is placed like the parameters, so place them
// first. A frozen parameter has no state until it gets a gradient, and those on other ranks are
// left out. To write one of your own, derive from CustomOptimizer.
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

  // The rate of the parameters that have none of their own.
  double rate() const { return *rate_; }
  void set_rate(double rate);
  // How often Step has been called. Each parameter also counts the steps that updated it.
  int64_t steps() const { return *steps_; }

  // Handles to all that a checkpoint must hold, to save or to load into: "optimizer.step", and for
  // each parameter "optimizer.KIND.NAME", "optimizer.steps.NAME" and "optimizer.rate.NAME". It is
  // complete from the start, but the state of a parameter that was never trained has no values.
  NamedTensors State() const;

 protected:
  // `kinds` names the state tensors that each parameter has.
  Optimizer(const NamedTensors& parameters, const OptimizerOptions& options,
            std::vector<std::string> kinds);

 private:
  // Updates the parameters that have a gradient. Their counts of steps include this one.
  virtual void UpdateEntries(std::span<const internal::OptimizerEntry* const> entries,
                             const DTensor& grad_scale) = 0;

  std::vector<internal::OptimizerEntry> entries_;
  std::vector<std::string> kinds_;
  // State() wraps these numbers, so that loading into its tensors sets them.
  std::shared_ptr<double> rate_ = std::make_shared<double>(0);
  std::shared_ptr<int64_t> steps_ = std::make_shared<int64_t>(0);
};

// One parameter in one step of a CustomOptimizer.
struct ParameterUpdate {
  std::string_view name;  // The parameter's.
  DTensor parameter;      // Change it in place, or assign its new value.
  // It is placed like the parameter, has been scaled, and is f32 for a 16-bit parameter.
  DTensor grad;
  // One tensor of each kind, with the spec of `grad`. They start as zeros. Change them in place, or
  // assign their new values.
  std::vector<DTensor> state;
  double rate, weight_decay;  // Those of the parameter's group.
  int64_t step;               // How often this parameter has been updated, counting this time.
};

// The base of an optimizer that is written in ordinary ops on whole tensors, and so is right on
// every mesh. It takes care of reducing gradients, clipping, groups and checkpoints.
class CustomOptimizer : public Optimizer {
 protected:
  using Optimizer::Optimizer;

  // Is called with grad mode off for each parameter that has a gradient, in the same order on all
  // ranks of its mesh.
  virtual void Update(ParameterUpdate& update) = 0;

 private:
  void UpdateEntries(std::span<const internal::OptimizerEntry* const> entries,
                     const DTensor& grad_scale) final;
};

// The options of AdamW. Those that it shares with OptimizerOptions mean the same.
struct AdamWOptions {
  double rate = 1e-3;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
  double weight_decay = 0;
  WeightDecayRule weight_decay_of;
  std::vector<ParameterGroup> groups;
};

// Adam with decoupled weight decay. Its state is "exp_avg" and "exp_avg_sq", in f32 for 16-bit
// parameters. Like Sgd and Adagrad, it makes one kernel call for all parameters that have the same
// rate and have taken as many steps.
class AdamW final : public Optimizer {
 public:
  explicit AdamW(const NamedTensors& parameters, const AdamWOptions& options = {});

 private:
  void UpdateEntries(std::span<const internal::OptimizerEntry* const> entries,
                     const DTensor& grad_scale) override;

  double beta1_, beta2_, epsilon_;
};

// The options of Sgd. Those that it shares with OptimizerOptions mean the same.
struct SgdOptions {
  double rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  WeightDecayRule weight_decay_of;
  std::vector<ParameterGroup> groups;
};

// Gradient descent, with weight decay added to the gradient. With momentum, its state is
// "momentum_buffer".
class Sgd final : public Optimizer {
 public:
  explicit Sgd(const NamedTensors& parameters, const SgdOptions& options = {});

 private:
  void UpdateEntries(std::span<const internal::OptimizerEntry* const> entries,
                     const DTensor& grad_scale) override;

  double momentum_;
};

// The options of Adagrad. Those that it shares with OptimizerOptions mean the same.
struct AdagradOptions {
  double rate = 1e-2;
  double rate_decay = 0;   // Step n has the rate over 1 + (n - 1) * rate_decay.
  double initial_sum = 0;  // What each sum of squares starts at.
  double epsilon = 1e-10;  // Is added to the root of that sum.
  double weight_decay = 0;
  WeightDecayRule weight_decay_of;
  std::vector<ParameterGroup> groups;
};

// Divides each element's step by the root of the sum of its squared gradients so far, which is its
// state "sum". Weight decay is added to the gradient.
class Adagrad final : public Optimizer {
 public:
  explicit Adagrad(const NamedTensors& parameters, const AdagradOptions& options = {});

 private:
  void UpdateEntries(std::span<const internal::OptimizerEntry* const> entries,
                     const DTensor& grad_scale) override;

  double rate_decay_, initial_sum_, epsilon_;
};

}  // namespace weft
