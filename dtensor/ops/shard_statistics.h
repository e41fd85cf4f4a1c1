#pragma once

#include <string_view>

#include "weft/dtensor/dtensor.h"
#include "weft/dtensor/ops/dim_arguments.h"
#include "weft/dtensor/plan/rule.h"

// What reductions over a split dim share. Their traffic is asked for, so a StrictScope allows it.
namespace weft::internal {

// `statistic` with nothing pending.
DTensor Settled(const DTensor& statistic);

// `x` with nothing pending, by an implicit reshard for `op`. An op that is made of others calls
// this first, since each of those would otherwise reduce a Partial input again.
DTensor ReducedOnce(std::string_view op, const DTensor& x);

// `x` with `dim` whole on every rank.
Spec Unsplit(const Spec& x, int dim);
inline DTensor Unsplit(const DTensor& x, int dim) { return x.Redistribute(Unsplit(x.spec(), dim)); }

// `x` with `dim` cut by these axes, outermost first, and by no others.
Spec SplitBy(const Spec& x, int dim, std::span<const int> axes);

// The names by which a collective over these axes is traced, as in "dp,tp".
std::string AxisNames(const DeviceMesh& mesh, std::span<const int> axes);

// An uninitialised tensor in which each shard of x has `count` places along each of `dims`.
DTensor PlacesPerShard(const DTensor& x, DimSet dims, int64_t count, DType dtype);

// The dims that a reduction removes, and those of them that stay with size 1.
struct ReducedDims {
  DimSet removed = 0;
  DimSet kept = 0;

  static ReducedDims Of(DimSet dims, bool keepdim) { return {dims, keepdim ? dims : 0}; }

  // The factors of the removed dims, and of a result, for an input with Rule::Factors(ndim).
  std::string Factors(int ndim) const;
  std::string ResultFactors(int ndim) const;
  // How many elements of `shape` go into each result.
  int64_t Count(const Shape& shape) const;

  // A result, or its gradient, ready to broadcast against the input `x` with no more traffic.
  DTensor Against(const Spec& x, DTensor result) const;
  // From a result with all of the input's dims to the one asked for.
  DTensor Drop(DTensor result) const;

  friend bool operator==(const ReducedDims&, const ReducedDims&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const ReducedDims& dims) {
    return H::combine(std::move(state), dims.removed, dims.kept);
  }
};

}  // namespace weft::internal
