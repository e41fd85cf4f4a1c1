#pragma once

#include <cstdint>

#include "weft/dtensor/dtensor.h"

// Ops that count the values of an i64 or i32 tensor. The caller says how many values there can be,
// so a result's shape depends on no data, and a dry run knows it. A value outside that range is an
// error that names it: at once on the CPU, and at the next synchronisation on a GPU.
namespace weft {

// Returns i64 of shape [indices..., classes], which is 1 at each index and 0 elsewhere. It is split
// as the indices are. Unlike in PyTorch, `classes` cannot be -1.
DTensor OneHot(const DTensor& indices, int64_t classes);

// Returns how often each of 0, 1, ..., bins - 1 occurs in the vector `indices`, as i64. `bins` is
// PyTorch's minlength, but the result never grows beyond it. With `weights`, one for each index, it
// returns their sums instead: f32 for f32 weights, and otherwise f64. The weights get a gradient.
// Split indices leave a Partial, with no traffic.
DTensor Bincount(const DTensor& indices, int64_t bins, const DTensor& weights = {});

}  // namespace weft
