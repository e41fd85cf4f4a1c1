#include "weft/dtensor/autograd/recompute.h"

#include <absl/cleanup/cleanup.h>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/saved_tensor.h"
#include "weft/dtensor/context.h"

namespace weft {
namespace {

using internal::Captures;
using internal::Context;
using internal::SavedTensor;
using internal::ScopedValue;
using SaveHook = std::function<SavedTensor(const DTensor&)>;

// The graph is recorded as usual, but with empty slots for its saved tensors. The first to be read
// runs the function again, which fills them all in order. So parameters that the function captures
// get their gradients, and a split backward recomputes only once.
class Replay : public std::enable_shared_from_this<Replay> {
 public:
  using Fn = std::function<std::vector<DTensor>(const std::vector<DTensor>&)>;

  Replay(Context& context, Fn fn, const std::vector<DTensor>& inputs)
      : context_(context),
        fn_(std::move(fn)),
        random_(context.random),
        in_module_(context.in_module),
        captures_(context) {
    for (const DTensor& input : inputs) {
      if (input.defined()) context.Touch(input);
      inputs_.push_back(input.defined() ? internal::StandIn(input) : input);
    }
  }

  Captures& captures() { return captures_; }

  SavedTensor Reserve(const DTensor& tensor) {
    auto slot = std::make_shared<DTensor>();
    slots_.push_back({slot, tensor.spec()});
    return SavedTensor([replay = shared_from_this(), slot] {
      if (!slot->defined()) replay->Run();
      return *slot;
    });
  }

 private:
  struct Slot {
    std::weak_ptr<DTensor> value;  // Gone once its node has run.
    Spec spec;
  };

  void Run() {
    size_t filled = 0;
    SaveHook fill = [&](const DTensor& tensor) {
      if (filled == slots_.size() || slots_[filled].spec != tensor.spec()) FailDiffers();
      if (const auto value = slots_[filled++].value.lock()) *value = tensor.Detach();
      return SavedTensor();
    };
    const ScopedValue<Captures*> no_captures(context_.captures, nullptr);
    captures_.Swap();
    const absl::Cleanup swap_back = [this] { captures_.Swap(); };
    const ScopedValue<SaveHook*> hook(context_.save_hook, &fill);
    const ScopedValue<bool> forward(context_.in_backward, false);
    const ScopedValue<bool> recomputing(context_.recomputing, true);
    const ScopedValue<bool> in_module(context_.in_module, in_module_);
    const ScopedValue<bool> grad(context_.grad_enabled, true);
    const ScopedValue<internal::RandomState> random(context_.random, random_);
    fn_(std::exchange(inputs_, {}));
    if (filled != slots_.size()) FailDiffers();
  }

  [[noreturn]] static void FailDiffers() {
    Fail("recompute: the function ran other ops in backward than it did in forward");
  }

  Context& context_;
  Fn fn_;
  internal::RandomState random_;
  bool in_module_;
  Captures captures_;
  std::vector<DTensor> inputs_;
  std::vector<Slot> slots_;
};

}  // namespace

std::vector<DTensor> Recompute(const Replay::Fn& fn, const std::vector<DTensor>& inputs) {
  if (inputs.empty()) Fail("recompute: it needs at least one tensor");
  Context& context = Context::Of(inputs[0]);
  if (!context.grad_enabled) return fn(inputs);
  const auto replay = std::make_shared<Replay>(context, fn, inputs);
  SaveHook reserve = [&](const DTensor& tensor) { return replay->Reserve(tensor); };
  const ScopedValue<SaveHook*> hook(context.save_hook, &reserve);
  const ScopedValue<Captures*> captures(context.captures, &replay->captures());
  return fn(inputs);
}

std::vector<DTensor> SelectiveRecompute(const Replay::Fn& fn, const std::vector<DTensor>& inputs) {
  if (inputs.empty()) Fail("recompute: it needs at least one tensor");
  const ScopedValue<bool> selective(Context::Of(inputs[0]).selective, true);
  std::vector<DTensor> outputs = fn(inputs);
  // The outputs are kept, or a residual stream would be recomputed from the model's first layer.
  for (const DTensor& output : outputs) {
    if (!output.defined()) continue;
    auto& reload = internal::StateOf(output).reload;
    if (reload != nullptr && !reload->of_parameter) reload = nullptr;
  }
  return outputs;
}

}  // namespace weft
