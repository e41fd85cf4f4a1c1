#pragma once

#include <optional>

#include "weft/dtensor/nn/layers.h"

namespace weft::nn {

// The options of MultiHeadAttention.
struct MultiHeadOptions {
  int64_t kv_heads = 0;      // Fewer than the heads for grouped queries. 0 means as many.
  int64_t head_dim = 0;      // 0 means the width over the heads.
  bool bias = true;          // Whether the four projections have one.
  bool causal = false;       // Whether a query sees no later key.
  int64_t window = 0;        // As in AttentionOptions.
  double dropout = 0;        // Of the probabilities, in training mode.
  std::optional<Init> init;  // Of the projections' weights, as in LinearOptions.
};

// Attention between its projections, from [batch, positions, width] to the same shape. These inputs
// may follow the first, in any order, and are told apart by their dtypes:
//
// - floats, [batch, keys, width], from which keys and values are made, for cross-attention;
// - integers, [batch], which say how many of each row's first keys are not padding;
// - bools, which broadcast to [batch, queries, keys] and hide a key where they are false.
//
// Its children are the Linear layers "query", "key", "value" and "out". Their weights keep the
// heads as a dim of their own, which HeadParallel splits over an axis of any size.
class MultiHeadAttention : public Module {
 public:
  MultiHeadAttention(int64_t width, int64_t heads, const MultiHeadOptions& options = {});

 protected:
  Tensors Forward(const Tensors& inputs) override;

 private:
  MultiHeadOptions options_;
  Linear *query_, *key_, *value_, *out_;
};

}  // namespace weft::nn
