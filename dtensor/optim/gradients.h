#pragma once

#include "weft/dtensor/named_tensor.h"

// How the users of gradients find them.
namespace weft::internal {

// The float parameters whose mesh has this rank, frozen or not, each tensor once. Throws if one is
// the result of an op.
NamedTensors HeldParameters(const NamedTensors& parameters);

// A leaf's own gradient, placed like the leaf; null if it has none. A Partial one is reduced, which
// is collective, and stays so.
const DTensor* ReducedGrad(const DTensor& parameter);

// Which of the living module parameters with its name this is. It is 0 for any other tensor.
int NameNumber(const DTensor& parameter);

}  // namespace weft::internal
