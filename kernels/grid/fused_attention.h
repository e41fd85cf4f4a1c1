#pragma once

#include <array>
#include <compare>
#include <cstdint>

#include "weft/base/dtype.h"

// One call of a library's fused attention, in cuDNN's terms.
namespace weft::kernels {

// The band of keys around the diagonal that a query sees.
struct AttentionBand {
  static constexpr int64_t kOpen = -1;

  int64_t behind = kOpen;  // How many keys it sees up to its own, which counts.
  int64_t ahead = kOpen;   // How many it sees after its own.
  // Whether the last query stands at the last key. Otherwise the first stands at the first.
  bool bottom_right = false;

  friend auto operator<=>(const AttentionBand&, const AttentionBand&) = default;
};

// All that the library compiles a graph for.
struct FusedAttentionShape {
  // These count elements, from one row of the batch, one head and one token to the next.
  using Strides = std::array<int64_t, 3>;

  DType dtype;
  bool backward;
  int64_t batch, queries, keys, kv_heads, group, dim;
  float scale;
  AttentionBand band;
  // A ragged call has one row. Its `queries` and `keys` are only bounds, so that one graph serves
  // many lengths, and no memory past the lengths is touched.
  bool ragged;
  Strides query, key, value;
  Strides out;       // The gradients of the output and of the query have these too.
  Strides key_grad;  // So has the gradient of the value.
  bool has_bias;
  Strides bias;  // A stride of 0 broadcasts.

  int64_t heads() const { return kv_heads * group; }
  // The library reads statistics right in these layouts only.
  Strides statistics() const {
    return ragged ? Strides{queries * heads(), 1, heads()} : Strides{queries * heads(), queries, 1};
  }

  friend auto operator<=>(const FusedAttentionShape&, const FusedAttentionShape&) = default;
};

// Where the row of a ragged call starts and ends in each tensor, in elements.
struct RaggedOffsets {
  int64_t query[2], key[2], value[2], out[2], key_grad[2], statistics[2];
};

// Every address is on the GPU, and is a multiple of 16 bytes. Every query below its row's length
// must see a key in its band. Results past the lengths may be left unwritten.
struct FusedAttention {
  FusedAttentionShape shape;
  const void *query, *key, *value;
  const float* bias;
  void* out;
  float* statistics;                           // Each query's log-sum-exp.
  const int32_t *query_lengths, *key_lengths;  // One for each row.
  const RaggedOffsets* offsets;
  // Only backward uses these. It reads `out` and `statistics`.
  const void* dout;
  void *dquery, *dkey, *dvalue;
};

}  // namespace weft::kernels
