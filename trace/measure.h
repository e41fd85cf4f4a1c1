#pragma once

#include "weft/comm/world.h"
#include "weft/trace/cluster.h"

namespace weft {

// Times kernels and collectives on the world's devices, all busy at once as in a real job, and
// describes them as one node. Collective, for at least two ranks; it takes some seconds, and all
// ranks get the same figures. `memory_bytes` is one rank's share of a CPU's, and 0 for a GPU.
Cluster MeasureCluster(World& world);

}  // namespace weft
