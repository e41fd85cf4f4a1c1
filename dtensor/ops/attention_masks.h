#pragma once

#include "weft/dtensor/ops/neural.h"

// Turns the tensors among AttentionOptions into the two that attention's kernels take. The query
// and the key have the dims that Attention wants.
namespace weft::internal {

// Returns each query's position and the bounds of its keys, as [batch, queries, 3]. The result is
// undefined if the options have no positions, lengths or documents.
DTensor QuerySpans(const DTensor& query, const DTensor& key, const AttentionOptions& options);

// Returns the mask as five dims of floats to add to the scores, or no tensor if there is no mask.
DTensor AttentionBias(const DTensor& query, const DTensor& key, const DTensor& mask);

// Returns `mask` with `scores.size()` dims. Throws unless it broadcasts to that shape.
DTensor MaskWithDimsOf(const DTensor& mask, const Shape& scores);

}  // namespace weft::internal
