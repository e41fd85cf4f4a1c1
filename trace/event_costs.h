#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "weft/kernels/trace.h"
#include "weft/trace/cluster.h"

// How long one kernel or collective takes on its own.
namespace weft::internal {

// Returns the longer of the times of a kernel's arithmetic and of its memory traffic, plus one
// launch.
double KernelSeconds(const Cluster& cluster, const TraceEvent& kernel);

// How a group of ranks lies on the nodes.
struct Spread {
  int members = 1, nodes = 1;
  int fewest = 1;  // The members on the node that has the fewest.
};
Spread SpreadOf(const Cluster& cluster, std::span<const int> ranks);

// Returns the time from when all the members are ready. `bytes` is what one member receives.
double CollectiveSeconds(const Cluster& cluster, std::string_view name, const Spread& spread,
                         int64_t bytes);

}  // namespace weft::internal
