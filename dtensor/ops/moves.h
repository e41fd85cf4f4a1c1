#pragma once

#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/dim_arguments.h"

// What the ops that move elements along some of their dims share.
namespace weft::internal {

// Returns the rule of an op that moves its inputs' elements along `dims` only.
Rule MoveRule(Specs in, DimSet dims, const Shape& result);

// Overwrites element i + shift of `to` with element i of `from`, wherever both exist.
void CopyOverlap(const Tensor& from, const Dims& shift, const Tensor& to);

}  // namespace weft::internal
