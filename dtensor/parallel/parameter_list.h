#pragma once

#include "weft/dtensor/named_tensor.h"

namespace weft::internal {

// Returns the float parameters whose mesh has this rank, frozen or not, and each tensor only once.
// Throws if one is the result of an op.
NamedTensors HeldParameters(const NamedTensors& parameters);

// Says which of the living module parameters with its name this is. It is 0 for any other tensor.
int NameNumber(const DTensor& parameter);

}  // namespace weft::internal
