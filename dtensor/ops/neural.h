#pragma once

#include <optional>

#include "weft/dtensor/dtensor.h"

// The ops of neural networks, on floats. Over a split dim, softmax, the norms and cross-entropy
// exchange a few numbers for each row, which a StrictScope allows.
namespace weft {

DTensor Softmax(const DTensor& x, int dim);
DTensor LogSoftmax(const DTensor& x, int dim);

// Over the last `dims` dims, which are the shape of `weight` and `bias`. Both are optional.
DTensor LayerNorm(const DTensor& x, const DTensor& weight = {}, const DTensor& bias = {},
                  double epsilon = 1e-5, int dims = 1);
DTensor RmsNorm(const DTensor& x, const DTensor& weight = {}, double epsilon = 1e-6, int dims = 1);

// These add a residual of the same shape and dtype to x, and normalise the sum over its last dim,
// in one pass.
struct NormedSum {
  DTensor normed, sum;
};
NormedSum AddLayerNorm(const DTensor& x, const DTensor& residual, const DTensor& weight = {},
                       const DTensor& bias = {}, double epsilon = 1e-5);
NormedSum AddRmsNorm(const DTensor& x, const DTensor& residual, const DTensor& weight = {},
                     double epsilon = 1e-6);

// Computes Silu(gate) * up in one pass, and keeps only its inputs for backward. They must have the
// same shape and dtype.
DTensor SwiGlu(const DTensor& gate, const DTensor& up);

// Zeroes elements with probability p and divides the others by 1 - p. The mask does not depend on
// the mesh, and is not stored.
DTensor Dropout(const DTensor& x, double p);

enum class Reduction : uint8_t { kMean, kSum, kNone };

struct CrossEntropyOptions {
  // The mean is over the targets that are not ignored.
  Reduction reduction = Reduction::kMean;
  int64_t ignore_index = -100;
  // The dim of the classes. By default it is PyTorch's: 1, or 0 for a vector. For logits of
  // [batch, sequence, vocabulary] give -1.
  std::optional<int> dim;
  // Optional: a weight for each class.
  DTensor weight;
  // Gives an f32 loss for 16-bit logits.
  bool widen = false;
  // This share of each target, from 0 to 1, is spread evenly over all the classes. The mean still
  // divides by the weights of the targets' own classes.
  double label_smoothing = 0;
};

// `target` holds class numbers, and has the logits' shape without the class dim.
DTensor CrossEntropy(const DTensor& logits, const DTensor& target,
                     const CrossEntropyOptions& options = {});
DTensor MseLoss(const DTensor& x, const DTensor& target, Reduction reduction = Reduction::kMean);

struct BinaryCrossEntropyOptions {
  // The mean is over all elements, whatever their weights.
  Reduction reduction = Reduction::kMean;
  // Both are optional, and broadcast to the logits. `weight` scales an element's whole loss, and
  // `pos_weight` only the term that the target multiplies.
  DTensor weight, pos_weight;
};

// Returns -(target * log(p) + (1 - target) * log(1 - p)) for p = sigmoid(logits), accurately for
// logits of any finite size. The target holds floats, usually from 0 to 1, in the logits' shape. As
// in PyTorch, the result has the target's dtype. 16-bit floats are computed in f32.
DTensor BinaryCrossEntropyWithLogits(const DTensor& logits, const DTensor& target,
                                     const BinaryCrossEntropyOptions& options = {});

// theta^(-2i / dim) for i below dim / 2, replicated: f64 for f64 tensors, and otherwise f32.
DTensor RotaryFrequencies(World& world, const DeviceMesh& mesh, int64_t dim, double theta = 10000,
                          DType dtype = DType::kF32);
// Turns each pair (i, i + n / 2) of the last dim, of size n, by its position along `position_dim`,
// plus `first_position`, times frequencies[i]. The frequencies get no gradient.
DTensor Rotary(const DTensor& x, const DTensor& frequencies, int64_t first_position = 0,
               int position_dim = 1);
// This form takes the positions as integers, which broadcast to x's dims up to `position_dim`.
DTensor Rotary(const DTensor& x, const DTensor& frequencies, const DTensor& positions,
               int position_dim = 1);

// Keys are numbered from 0, and each query has a position among them. A query sees a key only if
// every option here lets it. One that sees no key gives zeros, and passes no gradient back.
struct AttentionOptions {
  // A causal query sees no key after its position. Such keys may be a cache's unused end.
  bool causal = false;
  // Query i has the position first_query + i. This is no part of the plan's key.
  int64_t first_query = 0;
  double dropout = 0;
  std::optional<double> scale;  // The default is 1 / sqrt(dim).
  // If this is not 0, a query sees only the keys less than `window` positions away from it.
  int64_t window = 0;

  // The next three are optional tensors of integers. Their batch dim may have size 1.
  //
  // The queries' positions, as [batch, queries]. They replace first_query + i, which then only
  // tells a dry run how much work to expect.
  DTensor positions;
  // How many of its first keys each row has, as [batch]. The rest are padding.
  DTensor lengths;
  // An id for each key, as [batch, keys]. Each run of equal ids is a document, and a query sees
  // only the document that its position lies in.
  DTensor documents;

  // This optional tensor is for any other mask, as PyTorch's attn_mask is. If it is bool, false
  // hides a key. If it holds floats, they are added to the scaled scores, and get a gradient. It
  // broadcasts to [batch, queries, kv_heads, group, keys] in Attention, and to [batch, heads,
  // queries, keys] in ScaledDotProductAttention. Keys that only this hides still cost time.
  DTensor mask;
};

// Grouped-query attention, in memory linear in the sequence. The query and the result are
// [batch, queries, kv_heads, group, dim]; key and value are [batch, keys, kv_heads, dim].
//
// If the same axes split the queries and the keys, the ranks along them share the work, and
// each fetches the keys that it needs while it computes. A StrictScope allows that traffic.
DTensor Attention(const DTensor& query, const DTensor& key, const DTensor& value,
                  const AttentionOptions& options = {});
// The same in PyTorch's layout, [batch, heads, sequence, dim] or its last two or three dims. Key
// and value may have fewer heads.
DTensor ScaledDotProductAttention(const DTensor& query, const DTensor& key, const DTensor& value,
                                  const AttentionOptions& options = {});

}  // namespace weft
