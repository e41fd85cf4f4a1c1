#pragma once

#include <string>
#include <utility>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft {

// Tensors by their names in a whole model, in an order that is the same on all ranks. The copies of
// a weight that is tied across pipeline stages share a name.
using NamedTensors = std::vector<std::pair<std::string, DTensor>>;

}  // namespace weft
