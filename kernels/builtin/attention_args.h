#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

struct AttentionArgs {
  double scale = 1;
  // If it is causal, a query sees no key after its own position.
  bool causal = true;
  // Query i stands at position first_query + i, unless the tensors have spans. The cost assumes so
  // even then, because it cannot read them.
  int64_t first_query = 0;
  // If this is not 0, a query sees no key that lies `window` or more positions from its own.
  int64_t window = 0;
  double dropout = 0;
  RandomPlace place;  // Its strides are those of [batch, query, kv_head, group, key].
  // Whether the spans, if there are any, only limit each row of the batch to its first keys.
  bool only_lengths = false;
  // The number of the first key, if the tensors hold only a part of the keys. Positions and spans
  // count all keys; the bias and `place` count only those of the part.
  int64_t first_key = 0;
  // Whether a query's result must have the same bits whatever other queries and hidden keys the
  // call has, and a head's gradients whatever other heads. Each query then adds its keys in order.
  bool in_order = false;
};

// A query's position among the keys, and the keys that its document and its row's length leave it.
struct QuerySpan {
  int64_t position, first_key, end_key;
};

// The query, the key, the value and the bias may have any strides, as long as the last is 1.
struct AttentionTensors {
  Tensor query;        // [batch, queries, kv_heads, group, dim]
  Tensor key, value;   // [batch, keys, kv_heads, dim]
  Tensor out;          // [batch, queries, kv_heads, group, dim]
  Tensor log_sum_exp;  // [batch, queries, kv_heads, group], in the Widened dtype.
  // These two are optional.
  Tensor spans;  // [batch, queries, 3] in i64: a QuerySpan for each query.
  Tensor bias;   // [batch, queries, kv_heads, group, keys], in the Widened dtype.
};

}  // namespace weft::kernels
