#include "weft/dtensor/nn/multi_head_attention.h"

#include "weft/base/error.h"
#include "weft/dtensor/ops/ops.h"

namespace weft::nn {

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t heads,
                                       const MultiHeadOptions& options)
    : options_(options) {
  const int64_t kv_heads = options.kv_heads != 0 ? options.kv_heads : heads;
  if (heads < 1 || kv_heads < 1 || heads % kv_heads != 0) {
    Fail("attention cannot share {} heads of keys among {} heads of queries", kv_heads, heads);
  }
  if (options.head_dim == 0 && width % heads != 0) {
    Fail("{} heads do not divide a width of {}: give a head_dim", heads, width);
  }
  const int64_t dim = options.head_dim != 0 ? options.head_dim : width / heads;
  const Shape stream = {width}, keys = {kv_heads, dim}, queries = {kv_heads, heads / kv_heads, dim};
  const LinearOptions linear = {.bias = options.bias, .init = options.init};
  query_ = &Add<Linear>("query", stream, queries, linear);
  key_ = &Add<Linear>("key", stream, keys, linear);
  value_ = &Add<Linear>("value", stream, keys, linear);
  out_ = &Add<Linear>("out", queries, stream, linear);
}

Module::Tensors MultiHeadAttention::Forward(const Tensors& inputs) {
  if (inputs.empty() || inputs[0].ndim() != 3) {
    Fail("the attention {:?} takes [batch,positions,width] first, not {}", path(),
         inputs.empty() ? "nothing" : fmt::to_string(inputs[0].spec()));
  }
  AttentionOptions options = {.causal = options_.causal,
                              .dropout = training() ? options_.dropout : 0,
                              .window = options_.window};
  DTensor memory;
  for (size_t i = 1; i < inputs.size(); ++i) {
    const DType dtype = inputs[i].dtype();
    DTensor& role = IsFloat(dtype)          ? memory
                    : dtype == DType::kBool ? options.mask
                                            : options.lengths;
    if (role.defined()) {
      Fail("the attention {:?} takes one further input of each kind, but got {} and {}", path(),
           role.spec(), inputs[i].spec());
    }
    role = inputs[i];
  }
  if (DTensor& mask = options.mask; mask.defined() && mask.ndim() > 0) {
    mask = Unsqueeze(Unsqueeze(mask, -2), -2);
  }
  if (!memory.defined()) memory = inputs[0];
  const DTensor query = (*query_)(inputs[0]), key = (*key_)(memory), value = (*value_)(memory);
  return {(*out_)(Attention(query, key, value, options))};
}

}  // namespace weft::nn
