#include "weft/dtensor/nn/layers.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/dtensor/ops/neural.h"

namespace weft::nn {
namespace {

Init DefaultInit(const Shape& in) {
  CheckShape(in);
  const double bound = 1 / std::sqrt(std::max<int64_t>(in.product(), 1));
  return Init::Uniform(-bound, bound);
}

Init PaddedInit(const Init& init, int64_t rows, std::optional<int64_t> padding_row) {
  if (!padding_row) return init;
  if (*padding_row < -rows || *padding_row >= rows) {
    Fail("the padding row {} is outside an embedding of {} rows", *padding_row, rows);
  }
  return init.WithZeroRow(*padding_row + (*padding_row < 0 ? rows : 0));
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

Embedding::Embedding(int64_t rows, int64_t width, const Init& init,
                     std::optional<int64_t> padding_row)
    : padding_row_(padding_row),
      weight_(AddParameter("weight", {rows, width}, PaddedInit(init, rows, padding_row))) {}

Module::Tensors Embedding::Forward(const Tensors& inputs) {
  if (padding_row_) return {weft::Embedding(*weight_, Only(inputs), *padding_row_)};
  return {weft::Embedding(*weight_, Only(inputs))};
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
