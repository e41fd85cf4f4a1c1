#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

struct AttentionArgs {
  double scale = 1;
  // If it is causal, query i stands at position first_query + i and sees no later key. The keys
  // after the last query's position are never read.
  bool causal = true;
  int64_t first_query = 0;
  // If this is not 0, a query sees no key that lies `window` or more positions before its own.
  int64_t window = 0;
  double dropout = 0;
  RandomPlace place;  // Its strides are those of [batch, query, kv_head, group, key].
};

// The query, the key and the value may have any strides, as long as the last is 1.
struct AttentionTensors {
  Tensor query;        // [batch, queries, kv_heads, group, dim]
  Tensor key, value;   // [batch, keys, kv_heads, dim]
  Tensor out;          // [batch, queries, kv_heads, group, dim]
  Tensor log_sum_exp;  // [batch, queries, kv_heads, group], in the Widened dtype.
};

}  // namespace weft::kernels
