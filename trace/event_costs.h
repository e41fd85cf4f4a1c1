#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "weft/kernels/trace.h"
#include "weft/trace/cluster.h"

// How long one kernel or collective takes on its own.
namespace weft::internal {

// A roofline: the longer of its arithmetic and its memory traffic.
double KernelSeconds(const Cluster& cluster, std::string_view name, const TraceEvent& kernel);

// How a group of ranks lies on the nodes.
struct Spread {
  int members = 1, nodes = 1;
  int fewest = 1;  // The members on the node that has the fewest.
};
Spread SpreadOf(const Cluster& cluster, std::span<const int> ranks);

// From when all members are ready. `bytes` is what one member receives.
double CollectiveSeconds(const Cluster& cluster, std::string_view name, const Spread& spread,
                         int64_t bytes);

}  // namespace weft::internal
