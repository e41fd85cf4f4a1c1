#include "weft/dtensor/autograd/rerun.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "weft/dtensor/autograd/saved_tensor.h"
#include "weft/dtensor/context.h"

namespace weft::internal {
namespace {

// Reruns nest on the stack, so a longer chain of them keeps a result now and then.
constexpr int kMostNestedReruns = 200;

// What the outputs of one call share.
struct Rerun {
  void Run() {
    std::vector<DTensor> values;
    for (const SavedTensor& input : inputs) values.push_back(input.Get());
    values = run(values);
    inputs.clear();
    done = true;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const auto output = outputs[i].lock()) *output = StateOf(values[i]).local;
    }
  }

  RerunFn run;
  std::vector<SavedTensor> inputs;
  std::vector<std::weak_ptr<Tensor>> outputs;  // Each belongs to those who may still read it.
  bool done = false;
};

}  // namespace

void RerunInBackward(std::span<const DTensor> inputs, std::span<const DTensor> outputs,
                     RerunFn run) {
  if (Context::Of(inputs[0]).save_hook != nullptr) return;
  int depth = 0;
  for (const DTensor& input : inputs) {
    if (const auto& reload = StateOf(input).reload) depth = std::max(depth, reload->depth + 1);
  }
  if (depth >= kMostNestedReruns) return;
  const auto rerun = std::make_shared<Rerun>(std::move(run));
  for (const DTensor& input : inputs) rerun->inputs.emplace_back(input);
  for (const DTensor& output : outputs) {
    const auto value = std::make_shared<Tensor>();
    rerun->outputs.push_back(value);
    const auto load = [rerun, value] {
      if (!rerun->done) rerun->Run();
      return *value;
    };
    StateOf(output).reload = std::make_shared<const Reload>(Reload{.load = load, .depth = depth});
  }
}

}  // namespace weft::internal
