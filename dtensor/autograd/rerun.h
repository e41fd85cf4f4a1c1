#pragma once

#include <functional>
#include <span>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft::internal {

using RerunFn = std::function<std::vector<DTensor>(const std::vector<DTensor>& inputs)>;

// Lets the graph keep `inputs` in place of `outputs`, which `run` has just computed from them. When
// backward first reads an output, `run` is called again. Each output then stays until its last
// reader is done. The inputs may be rerun in their turn.
//
// It does nothing inside Recompute, which keeps less still, nor at the end of a very long chain.
void RerunInBackward(std::span<const DTensor> inputs, std::span<const DTensor> outputs,
                     RerunFn run);

}  // namespace weft::internal
