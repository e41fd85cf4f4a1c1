#pragma once

#include <optional>

#include "weft/dtensor/dtensor.h"

// Reductions, scans and orderings. No `dims` means all of them. With `keepdim` the reduced dims
// stay, with size 1. Over a split dim, only Sort moves more than a few numbers for each result.
namespace weft {

// Over a split dim these leave a Partial, with no traffic. 16-bit floats are added up in f32 on
// each rank, and integers and bools sum to i64.
DTensor Sum(const DTensor& x, const Dims& dims = {}, bool keepdim = false);
DTensor Mean(const DTensor& x, const Dims& dims = {}, bool keepdim = false);
// NaN wins, and equal extremes share the gradient. A reduced dim must not be empty.
DTensor Amax(const DTensor& x, const Dims& dims = {}, bool keepdim = false);
DTensor Amin(const DTensor& x, const Dims& dims = {}, bool keepdim = false);
DTensor Any(const DTensor& x, const Dims& dims = {}, bool keepdim = false);
DTensor All(const DTensor& x, const Dims& dims = {}, bool keepdim = false);

// Returns the product, which is 1 for no elements. Integers and bools give i64, and wrap around.
// Floats are multiplied in f64 with an exponent of any size, so only the result can overflow. There
// is no Partial for a product, so over a split dim the result is replicated. The gradient divides
// by nothing, so zeros are safe, but its partial products have only the range of f32, or of f64 for
// f64 inputs.
DTensor Prod(const DTensor& x, const Dims& dims = {}, bool keepdim = false);

// The squared deviations are divided by their count less `correction`.
DTensor Var(const DTensor& x, const Dims& dims = {}, bool keepdim = false, double correction = 1);
// The vector p-norm. `p` may be 0, negative or infinite.
DTensor Norm(const DTensor& x, double p = 2, const Dims& dims = {}, bool keepdim = false);
DTensor LogSumExp(const DTensor& x, const Dims& dims = {}, bool keepdim = false);

// The first position of the extreme, as i64; NaN wins. With no dim, in the flattened tensor.
DTensor ArgMax(const DTensor& x, std::optional<int> dim = {}, bool keepdim = false);
DTensor ArgMin(const DTensor& x, std::optional<int> dim = {}, bool keepdim = false);

struct ValuesAndIndices {
  DTensor values;
  DTensor indices;  // i64 positions in the whole dim.
};

// The extreme and its first position, which gets all of the gradient.
ValuesAndIndices Max(const DTensor& x, int dim, bool keepdim = false);
ValuesAndIndices Min(const DTensor& x, int dim, bool keepdim = false);
// In order. Equal elements keep theirs, and NaN is the largest.
ValuesAndIndices TopK(const DTensor& x, int64_t k, int dim = -1, bool largest = true);
ValuesAndIndices Sort(const DTensor& x, int dim = -1, bool descending = false);

// Inclusive running sums. Integers and bools give i64.
DTensor Cumsum(const DTensor& x, int dim);
// Returns inclusive running products, with the dtypes, the range and the gradients of Prod.
DTensor Cumprod(const DTensor& x, int dim);

namespace internal {

// Sums `x` over the dims along which a tensor of `shape` was broadcast to it.
DTensor SumTo(const DTensor& x, const Shape& shape);

}  // namespace internal
}  // namespace weft
