#pragma once

#include <string_view>
#include <vector>

#include "weft/dtensor/exact/axes.h"

// Sums of floats whose bits do not depend on the mesh. All are collective, and none is recorded.
namespace weft::internal::exact {

// These reduce `dims` of x to a tensor with the spec `out`, which has the other dims in their order
// and layout, and a Partial only on the RowAxes. Messages name `op`.
DTensor Sum(std::string_view op, const DTensor& x, DimBits dims, double scale, const Spec& out);
DTensor SumSquares(std::string_view op, const DTensor& x, DimBits dims, const Spec& out);
DTensor LogSumExp(std::string_view op, const DTensor& x, DimBits dims, const Spec& out);

// Finishes the sums and averages that are pending on these axes.
DTensor SumParts(const DTensor& x, AxisSet axes);

// Returns the sum of the squares of many tensors, as a replicated f64 scalar on `mesh`. Each rank
// lists the tensors that it has a shard of. `counts` says for each whether this rank adds its total
// to the result, which exactly one rank must do.
DTensor SumAllSquares(Context& context, const std::vector<DTensor>& tensors,
                      const std::vector<bool>& counts, const DeviceMesh& mesh);

}  // namespace weft::internal::exact
