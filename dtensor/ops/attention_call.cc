#include "weft/dtensor/ops/attention_call.h"

#include "weft/kernels/builtin/attention_pieces.h"

namespace weft::internal {
namespace {

Tensor WithDenseRows(const Tensor& tensor) {
  return tensor.strides().back() == 1 ? tensor : tensor.Clone();
}

// cuDNN takes a part of a row only if each token's heads lie together. Beside the work on many
// queries, a copy costs little.
Tensor WithTokensOutermost(const Tensor& x) {
  for (int dim = 2; dim < x.ndim() - 1; ++dim) {
    if (x.size(dim) > 1 && x.strides()[dim] > x.strides()[1]) return x.Contiguous();
  }
  return x;
}

}  // namespace

kernels::AttentionArgs AttentionSettings::ArgsAt(const Shape& scores, const Dims& corner) const {
  kernels::AttentionArgs own = args;
  own.first_query += corner[1];
  own.first_key = corner[4];
  if (args.dropout > 0) own.place = draw.PlaceAt(scores, corner);
  return own;
}

std::vector<std::string> AttentionInputs::Factors(Specs in) const {
  std::vector<std::string> inputs = {"bskgd", KeyFactors(), KeyFactors()};
  if (spans) inputs.emplace_back(in[3].shape()[0] == in[0].shape()[0] ? "bs_" : "_s_");
  if (bias) {
    std::string& factors = inputs.emplace_back("bskg_");
    for (int dim = 0; dim < 4; ++dim) {
      if (in[bias_input()].shape()[dim] != in[0].shape()[dim]) factors[dim] = '_';
    }
  }
  return inputs;
}

kernels::AttentionTensors AttentionInputs::Tensors(std::span<const Tensor> in, const Tensor& out,
                                                   const Tensor& log_sum_exp) const {
  kernels::AttentionTensors t = {WithDenseRows(in[0]), WithDenseRows(in[1]), WithDenseRows(in[2]),
                                 out.Contiguous(), log_sum_exp.Contiguous()};
  if (SizeOf(t.query.dtype()) == 2 && !kernels::attention::HasFewQueries(t)) {
    for (Tensor* x : {&t.query, &t.key, &t.value}) *x = WithTokensOutermost(*x);
  }
  if (spans) t.spans = in[3].Expand({out.size(0), out.size(1), 3}).Contiguous();
  if (bias) {
    const Tensor& given = in[bias_input()];
    const int64_t keys = t.key.size(1);
    t.bias =
        WithDenseRows(given.Expand(given.shape().With(4, keys))).Expand(out.shape().With(4, keys));
  }
  return t;
}

}  // namespace weft::internal
