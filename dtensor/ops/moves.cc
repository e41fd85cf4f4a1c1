#include "weft/dtensor/ops/moves.h"

#include <numeric>
#include <string>
#include <vector>

#include "weft/kernels/builtin/copy.h"

namespace weft::internal {

Rule MoveRule(Specs in, DimSet dims, const Shape& result) {
  CheckShape(result);
  const std::string factors = Rule::Factors(result.size());
  std::string moved;
  for (int dim = 0; dim < result.size(); ++dim) {
    if (Has(dims, dim)) moved += factors[dim];
  }
  std::vector<int> inputs(in.size());
  std::iota(inputs.begin(), inputs.end(), 0);
  return Rule(std::vector(in.size(), factors), {factors})
      .Decomposes(moved)
      .Moves(inputs)
      .OutputShape(result);
}

void CopyOverlap(const Tensor& from, const Dims& shift, const Tensor& to) {
  const Box overlap = Intersect(Box::Whole(to.shape()), Box{shift, from.shape()});
  if (overlap.empty()) return;
  to.device().Run(kernels::Copy{from.Narrow(overlap.RelativeTo(shift)), to.Narrow(overlap)});
}

}  // namespace weft::internal
