#include "weft/dtensor/nn/layers.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/ops/neural.h"

namespace weft::nn {
namespace {

Init DefaultInit(const Shape& in) {
  CheckShape(in);
  const double bound = 1 / std::sqrt(std::max<int64_t>(in.product(), 1));
  return Init::Uniform(-bound, bound);
}

}  // namespace

Linear::Linear(const Shape& in, const Shape& out, const LinearOptions& options)
    : layout_{.in_dims = in.size(), .inputs_first = options.inputs_first},
      weight_(AddParameter("weight", options.inputs_first ? in.Then(out) : out.Then(in),
                           options.init.value_or(DefaultInit(in)))) {
  if (in.empty() || out.empty()) {
    Fail("a linear layer needs a dim on each side, not {} to {}", in, out);
  }
  if (options.bias) {
    bias_ = &AddParameter("bias", out, options.init ? Init::Constant(0) : DefaultInit(in));
  }
}

Module::Tensors Linear::Forward(const Tensors& inputs) {
  return {weft::Linear(Only(inputs), *weight_, bias_ != nullptr ? **bias_ : DTensor(), layout_)};
}

std::map<std::string, int> MatrixRowDims(Module& root) {
  std::map<std::string, int> row_dims;
  for (Module* module : root.Modules()) {
    auto* linear = dynamic_cast<Linear*>(module);
    if (linear == nullptr) continue;
    const auto [in_dims, inputs_first] = linear->layout();
    const Parameter& weight = linear->weight();
    row_dims[weight.name()] = inputs_first ? in_dims : weight.shape().size() - in_dims;
  }
  return row_dims;
}

LayerNorm::LayerNorm(int64_t width, double epsilon)
    : epsilon_(epsilon),
      weight_(AddParameter("weight", {width}, Init::Constant(1))),
      bias_(AddParameter("bias", {width}, Init::Constant(0))) {}

Module::Tensors LayerNorm::Forward(const Tensors& inputs) {
  if (inputs.size() == 2) {
    const NormedSum both = AddLayerNorm(inputs[0], inputs[1], *weight_, *bias_, epsilon_);
    return {both.normed, both.sum};
  }
  return {weft::LayerNorm(Only(inputs), *weight_, *bias_, epsilon_)};
}

RmsNorm::RmsNorm(int64_t width, double epsilon)
    : epsilon_(epsilon), weight_(AddParameter("weight", {width}, Init::Constant(1))) {}

Module::Tensors RmsNorm::Forward(const Tensors& inputs) {
  if (inputs.size() == 2) {
    const NormedSum both = AddRmsNorm(inputs[0], inputs[1], *weight_, epsilon_);
    return {both.normed, both.sum};
  }
  return {weft::RmsNorm(Only(inputs), *weight_, epsilon_)};
}

Dropout::Dropout(double rate) : rate_(rate) {
  if (!(rate >= 0 && rate <= 1)) Fail("a dropout rate must be from 0 to 1, not {}", rate);
}

Module::Tensors Dropout::Forward(const Tensors& inputs) {
  return {weft::Dropout(Only(inputs), training() ? rate_ : 0)};
}

}  // namespace weft::nn
