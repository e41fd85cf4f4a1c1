#include "weft/dtensor/autograd/op_node.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/autograd/saved_tensor.h"
#include "weft/dtensor/context.h"

namespace weft {

DTensor GradCall::in(int i) const {
  if (!saved_[i].defined()) Fail("Grad reads input {}, which saves() leaves out", i);
  return saved_[i].Get();
}

DTensor GradCall::out(int i) const {
  const internal::SavedTensor& saved = saved_[input_count() + i];
  if (!saved.defined()) Fail("Grad reads output {}, which saves() leaves out", i);
  return saved.Get();
}

namespace internal {
namespace {

struct OpBackward {
  DTensors operator()(const std::vector<bool>& wanted, Inputs given) const {
    if (type->grad == nullptr) Fail("{} has no gradient", type->name(op.get()));
    DTensors grads(given.begin(), given.end());
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined() && IsFloat(output_specs[i].dtype())) {
        grads[i] = context->Constant(GradSpec(output_specs[i]), 0);
      }
    }
    return type->grad(op.get(),
                      CallBuilder::Make<GradCall>(wanted, input_specs, saved.data(), grads));
  }

  Context* context;
  const OpType* type;
  std::shared_ptr<const void> op;
  std::vector<Spec> input_specs, output_specs;
  std::vector<SavedTensor> saved;
};

}  // namespace

void RecordOp(const OpRef& op, Inputs inputs, Inputs outputs) {
  const auto is_float = [](const DTensor& output) { return IsFloat(output.dtype()); };
  if (std::none_of(outputs.begin(), outputs.end(), is_float)) return;
  OpBackward backward = {&Context::Of(inputs[0]), op.type, op.type->copy(op.op, false)};
  const Saves saves = op.type->grad != nullptr ? op.type->saves(op.op) : Saves::Nothing();
  for (size_t i = 0; i < inputs.size(); ++i) {
    backward.input_specs.push_back(inputs[i].spec());
    const bool kept = (saves.inputs >> std::min<size_t>(i, 63) & 1) != 0;
    backward.saved.push_back(kept ? SavedTensor(inputs[i]) : SavedTensor());
  }
  for (const DTensor& output : outputs) {
    backward.output_specs.push_back(output.spec());
    backward.saved.push_back(saves.outputs ? SavedTensor(output) : SavedTensor());
  }
  Record(op.type->name(op.op), inputs, outputs, std::move(backward));
}

}  // namespace internal
}  // namespace weft
