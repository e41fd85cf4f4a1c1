#pragma once

#include <string_view>

#include "weft/dtensor/dtensor.h"

namespace weft::internal {

// Throws, naming `source`, if the shapes, dtypes or meshes of a gradient and its tensor differ.
void CheckGrad(const DTensor& grad, const Spec& tensor, std::string_view source);

// Brings a gradient into a layout that suits its tensor: Shard where that is Shard, Replicate where
// it is Partial, and Replicate or Partial(sum) where it is Replicate, whichever needs no traffic.
// It calls CheckGrad first.
DTensor ConformGrad(const DTensor& grad, const Spec& tensor, std::string_view source);

// Adds a conformed gradient to the sum of earlier ones, which may be undefined. No traffic.
void AccumulateGrad(DTensor& sum, DTensor grad);

}  // namespace weft::internal
