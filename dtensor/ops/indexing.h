#pragma once

#include <optional>

#include "weft/dtensor/dtensor.h"

// Reading and adding at positions given by an i64 or i32 tensor. Reading a split dim leaves a
// Partial and moves no data. An index outside the dim is an error that names it: at once on the
// CPU, and at the next synchronisation on a GPU.
namespace weft {

// The rows of `weight`, [rows, width], that `ids` names: [ids..., width].
DTensor Embedding(const DTensor& weight, const DTensor& ids);
// The same, but row `padding_row` gets no gradient from it. A negative one counts from the end.
DTensor Embedding(const DTensor& weight, const DTensor& ids, int64_t padding_row);
// The same lookup, but the gradient of `weight` is kept as the rows that were read. Under Adagrad,
// or Sgd without momentum, and with no weight decay, a step's cost then follows their number and
// not the table's size, with clipping too. Whatever else reads the gradient makes it dense first.
//
// The table never travels. Where an axis splits both it and the ids, the ids go to the table and
// the rows come back. Backward all-gathers the rows' gradients, so all ranks of the mesh must make
// the call. If `weight` is the result of an op, or has hooks, its gradient is dense.
// So in a module, call SetSparse on the parameter, or FullyShard and MixedPrecision will copy it.
DTensor SparseEmbedding(const DTensor& weight, const DTensor& ids,
                        std::optional<int64_t> padding_row = std::nullopt);

// The positions of `dim` that the vector `index` names.
DTensor IndexSelect(const DTensor& x, int dim, const DTensor& index);
// A copy of x with position j of the source's `dim` added at position index[j].
DTensor IndexAdd(const DTensor& x, int dim, const DTensor& index, const DTensor& source);

// For dim 1, result[i][j] = x[i][index[i][j]]. The other dims of `index` may be shorter than x's.
DTensor Gather(const DTensor& x, int dim, const DTensor& index);
// For dim 1, a copy of x with source[i][j] added to [i][index[i][j]] for each element of `index`.
DTensor ScatterAdd(const DTensor& x, int dim, const DTensor& index, const DTensor& source);

}  // namespace weft
