#pragma once

#include <functional>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft {

// Returns fn(inputs), keeping only `inputs` for backward, which calls `fn` again with the same
// random numbers. The second call sees every tensor and module as the first one found it, and what
// it writes to them is undone. `fn` is copied and must run the same ops both times, so whatever
// else it captures must stay alive and unchanged until then.
std::vector<DTensor> Recompute(
    const std::function<std::vector<DTensor>(const std::vector<DTensor>&)>& fn,
    const std::vector<DTensor>& inputs);

// Returns fn(inputs), and keeps for backward only the results of products, of attention, of traffic
// and of ops that shrink their input. Backward runs the other ops again where it needs their
// results, each at most once. It does not call `fn` again.
std::vector<DTensor> SelectiveRecompute(
    const std::function<std::vector<DTensor>(const std::vector<DTensor>&)>& fn,
    const std::vector<DTensor>& inputs);

}  // namespace weft
