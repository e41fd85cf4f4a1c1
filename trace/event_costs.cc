#include "weft/trace/event_costs.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "weft/comm/communicator.h"

namespace weft::internal {

double KernelSeconds(const Cluster& cluster, const TraceEvent& kernel) {
  double seconds = static_cast<double>(kernel.bytes) / cluster.memory_bandwidth;
  if (kernel.flops > 0) {
    const DType dtype = IsFloat(kernel.dtype) ? kernel.dtype : DType::kF32;
    const double rate = kernel.rate == kernels::RateClass::kAttention
                            ? cluster.AttentionFlops(dtype)
                            : cluster.MatmulFlops(dtype);
    seconds = std::max(seconds, static_cast<double>(kernel.flops) / rate);
  }
  return cluster.launch_seconds + seconds;
}

Spread SpreadOf(const Cluster& cluster, std::span<const int> ranks) {
  std::map<int, int> by_node;
  for (const int rank : ranks) ++by_node[rank / cluster.gpus_per_node];
  const auto members = static_cast<int>(ranks.size());
  Spread spread = {members, static_cast<int>(by_node.size()), members};
  for (const auto& [node, count] : by_node) spread.fewest = std::min(spread.fewest, count);
  return spread;
}

double CollectiveSeconds(const Cluster& cluster, std::string_view name, const Spread& spread,
                         int64_t bytes) {
  const auto [members, nodes, fewest] = spread;
  if (members < 2) return 0;
  const Cluster::Link& near = cluster.inside_node;
  const Cluster::Link& far = cluster.between_nodes;
  const Cluster::Link& slowest = nodes > 1 ? far : near;
  const auto size = static_cast<double>(bytes);

  if (name == format_as(CollectiveKind::kExchange)) {
    return cluster.launch_seconds + slowest.latency + size / slowest.bandwidth;
  }
  if (name == format_as(CollectiveKind::kAllToAll)) {
    const double remote = size * (members - fewest) / (members - 1);
    return cluster.launch_seconds + slowest.latency +
           std::max(remote / far.bandwidth, (size - remote) / near.bandwidth);
  }

  // The rest run as rings. Data enters a node once, spread over the network ports of all its
  // members.
  double bandwidth = nodes > 1 ? far.bandwidth * fewest : near.bandwidth;
  if (members > nodes) bandwidth = std::min(bandwidth, near.bandwidth);
  double latency = (members - nodes) * near.latency + (nodes - 1) * far.latency;
  if (name == format_as(CollectiveKind::kAllReduce) ||
      name == format_as(CollectiveKind::kBarrier)) {
    // Where latency counts, these go up and down a chain in each node and a tree over the nodes.
    const int chain = (members - 1) / nodes;
    latency = 2 * (chain * near.latency + std::ceil(std::log2(nodes)) * far.latency);
  }
  return cluster.launch_seconds + latency + size / bandwidth;
}

}  // namespace weft::internal
