#include "weft/dtensor/plan/route.h"

#include <algorithm>

namespace weft::internal {
namespace {

using Kind = Step::Kind;

// Which of the source's full copies serves `rank`: its own if it has one, so that it receives
// nothing that it holds, and otherwise one by turns.
int64_t ReplicaFor(const Step& step, int rank) {
  const DeviceMesh& mesh = step.from.mesh();
  const bool inside = mesh.Contains(rank);
  const Dims coordinate = inside ? mesh.CoordinateOf(rank) : Dims::Filled(mesh.ndim(), 0);
  int64_t replica = 0, replicas = 1;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (step.from.placement(axis).is_shard()) continue;
    replica = replica * mesh.size(axis) + coordinate[axis];
    replicas *= mesh.size(axis);
  }
  return inside ? replica : step.to.mesh().IndexOf(rank) % replicas;
}

std::vector<int> GroupOf(const Step& step, int rank) {
  if (step.from.mesh() == step.to.mesh()) return step.from.mesh().RanksAlong(step.axes, rank);
  std::vector<int> ranks(step.from.mesh().ranks().begin(), step.from.mesh().ranks().end());
  ranks.insert(ranks.end(), step.to.mesh().ranks().begin(), step.to.mesh().ranks().end());
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

// The part of `mine` that is in `theirs`, counted from the corner of `mine`.
Box Shared(const Box& mine, const Box& theirs) {
  return Intersect(mine, theirs).RelativeTo(mine.offset);
}

}  // namespace

Route RouteOf(const Step& step, int rank) {
  // Targets are compared with sources in the source's indices.
  const auto target_of = [&](int r) {
    Box box = step.to.BoxOf(r).RelativeTo(step.shift);
    for (int dim = 0; dim < step.to.ndim(); ++dim) {
      if (step.mirrors(dim))
        box.offset[dim] = step.to.shape()[dim] - box.offset[dim] - box.shape[dim];
    }
    return box;
  };
  Route route;
  std::optional<Box> target;
  if (step.from.mesh().Contains(rank)) route.source = step.from.BoxOf(rank);
  if (step.to.mesh().Contains(rank)) {
    route.target = step.to.BoxOf(rank);
    target = target_of(rank);
  }
  const std::optional<Box>& source = route.source;
  if (source && target) {
    route.kept_from = Shared(*source, *target);
    route.kept_to = Shared(*target, *source);
  }
  if (!step.communicates() || (!source && !target)) return route;

  route.group = GroupOf(step, rank);
  const int members = static_cast<int>(route.group.size());
  if (step.kind == Kind::kExchange) {
    const int64_t replica = ReplicaFor(step, rank);
    for (int peer = 0; peer < members; ++peer) {
      const int other = route.group[peer];
      if (other == rank || ReplicaFor(step, other) != replica) continue;
      if (source && step.to.mesh().Contains(other)) {
        const Box box = Shared(*source, target_of(other));
        if (!box.empty()) route.sends.push_back({peer, box});
      }
      if (target && step.from.mesh().Contains(other)) {
        const Box box = Shared(*target, step.from.BoxOf(other));
        if (!box.empty()) route.receives.push_back({peer, box});
      }
    }
    return route;
  }

  const bool scatters = step.kind == Kind::kReduceScatter || step.kind == Kind::kAllToAll;
  const bool gathers = step.kind == Kind::kAllGather || step.kind == Kind::kAllToAll;
  for (int peer = 0; peer < members; ++peer) {
    const int other = route.group[peer];
    if (scatters || other == rank) route.sends.push_back({peer, Shared(*source, target_of(other))});
    if (gathers || other == rank) {
      route.receives.push_back({peer, Shared(*target, step.from.BoxOf(other))});
    }
  }
  return route;
}

}  // namespace weft::internal
