#include "weft/dtensor/plan/redistribution.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "weft/base/error.h"

namespace weft::internal {
namespace {

using Kind = Step::Kind;

// The axes that really cut a dim: one of size 1 changes no box.
std::vector<int> Cuts(const Spec& spec, int dim) {
  std::vector<int> axes;
  for (int axis : spec.AxesOf(dim)) {
    if (spec.mesh().size(axis) > 1) axes.push_back(axis);
  }
  return axes;
}

int64_t RanksOn(const DeviceMesh& mesh, const std::vector<int>& axes) {
  int64_t count = 1;
  for (int axis : axes) count *= mesh.size(axis);
  return count;
}

// The elements that all ranks hold together.
__int128 ElementsHeld(const Spec& spec) {
  __int128 elements = spec.shape().product();
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    if (!spec.placement(axis).is_shard()) elements *= spec.mesh().size(axis);
  }
  return elements;
}

int64_t Overlap(Interval a, Interval b) {
  return std::max<int64_t>(
      0, std::min(a.start + a.size, b.start + b.size) - std::max(a.start, b.start));
}

// What a move within one mesh receives. Only the axes of `moved` dims need to be walked: the
// other dims and axes multiply the result.
int64_t ReceivedWithinMesh(const Step& step, const std::vector<int>& moved) {
  const DeviceMesh& mesh = step.from.mesh();
  const auto is_moved = [&](const Placement& placement) {
    return placement.is_shard() && std::count(moved.begin(), moved.end(), placement.dim()) > 0;
  };
  __int128 copies = 1;
  std::vector<int> walked;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (is_moved(step.from.placement(axis)) || is_moved(step.to.placement(axis))) {
      walked.push_back(axis);
    } else if (!step.from.placement(axis).is_shard()) {
      copies *= mesh.size(axis);
    }
  }
  for (int dim = 0; dim < step.from.ndim(); ++dim) {
    if (!is_moved(Shard(dim))) copies *= step.from.shape()[dim];
  }

  __int128 lacking = 0;
  Dims coordinate = Dims::Filled(mesh.ndim(), 0);
  for (int64_t left = RanksOn(mesh, walked); left > 0; --left) {
    int64_t needed = 1, held = 1;
    for (int dim : moved) {
      const int64_t size = step.from.shape()[dim], shift = step.shift[dim];
      const Interval source = ChunkAt(size, step.from.AxesOf(dim), mesh, coordinate);
      Interval target = ChunkAt(step.to.shape()[dim], step.to.AxesOf(dim), mesh, coordinate);
      if (step.mirrors(dim)) target.start = size - target.start - target.size;
      needed *= Overlap(target, {shift, size});
      held *= Overlap(target, {source.start + shift, source.size});
    }
    lacking += needed - held;
    for (int axis : walked) {
      if (++coordinate[axis] < mesh.size(axis)) break;
      coordinate[axis] = 0;
    }
  }
  return Saturate(lacking * copies);
}

int64_t ReceivedAcrossMeshes(const Step& step) {
  __int128 lacking = 0;
  for (int rank : step.to.mesh().ranks()) {
    const Box target = step.to.BoxOf(rank).RelativeTo(step.shift);
    lacking += Intersect(target, Box::Whole(step.from.shape())).elements();
    if (step.from.mesh().Contains(rank)) {
      lacking -= Intersect(target, step.from.BoxOf(rank)).elements();
    }
  }
  return Saturate(lacking);
}

// Names the collective that a move's transfers form.
Kind KindOfMove(const Step& step) {
  if (step.from.shape() != step.to.shape() || step.shift != Dims::Filled(step.shift.size(), 0) ||
      step.mirrored != 0) {
    return Kind::kExchange;
  }
  const auto is_gathered = [&](int axis) { return !step.to.placement(axis).is_shard(); };
  if (std::all_of(step.axes.begin(), step.axes.end(), is_gathered)) return Kind::kAllGather;
  // Every pair has something to trade if the axes leave their dims for others.
  const auto is_turned = [&](int axis) {
    const Placement& target = step.to.placement(axis);
    return target.is_shard() && std::none_of(step.axes.begin(), step.axes.end(), [&](int other) {
             return step.from.placement(other).dim() == target.dim();
           });
  };
  return std::all_of(step.axes.begin(), step.axes.end(), is_turned) ? Kind::kAllToAll
                                                                    : Kind::kExchange;
}

// Fills in the kind, the axes and the traffic of a move within one mesh.
Step MoveWithinMesh(Step step) {
  // Ranks trade only with those that share the cuts which both specs begin with.
  std::vector<int> moved, axes;
  for (int dim = 0; dim < step.from.ndim(); ++dim) {
    const std::vector<int> source = Cuts(step.from, dim), target = Cuts(step.to, dim);
    const bool aligned = step.shift[dim] == 0 && !step.mirrors(dim) &&
                         step.from.shape()[dim] == step.to.shape()[dim];
    if (aligned && source == target) continue;
    moved.push_back(dim);
    const auto first =
        aligned ? std::mismatch(source.begin(), source.end(), target.begin(), target.end()).first
                : source.begin();
    axes.insert(axes.end(), first, source.end());
  }
  if (!axes.empty()) step.elements_received = ReceivedWithinMesh(step, moved);
  if (step.elements_received > 0) {
    std::sort(axes.begin(), axes.end());
    step.axes = std::move(axes);
    step.kind = KindOfMove(step);
  }
  return step;
}

// Builds a plan stage by stage: reduce, move, spread.
class Planner {
 public:
  Planner(const Spec& from, const Spec& to)
      : now_(from), to_(to), same_mesh_(from.mesh() == to.mesh()) {}

  std::vector<Step> Plan() && {
    Reduce();
    // Between device kinds, traffic goes through host memory.
    if (now_.device() != to_.device()) ChangeDevice(DeviceKind::kCpu);
    if (!SpreadSuffices()) Move(BeforeSpread().With(now_.device()));
    ChangeDevice(to_.device());
    if (now_ != to_) Add(Kind::kSpread, to_);
    return std::move(steps_);
  }

 private:
  void Add(Kind kind, const Spec& next, std::vector<int> axes = {}, __int128 received = 0) {
    steps_.push_back(
        {kind, now_, next, std::move(axes), Dims::Filled(now_.ndim(), 0), Saturate(received)});
    now_ = next;
  }

  void Move(const Spec& next) {
    if (next == now_) return;
    steps_.push_back(PlanMove(now_, next, Dims::Filled(now_.ndim(), 0)));
    now_ = next;
  }

  void ChangeDevice(DeviceKind device) {
    if (now_.device() != device) Add(Kind::kDevice, now_.With(device));
  }

  bool MustReduce(int axis) const {
    const Placement& placement = now_.placement(axis);
    return placement.is_partial() && !(same_mesh_ && to_.placement(axis) == placement);
  }

  void Reduce() {
    bool needed = false;
    for (int axis = 0; axis < now_.mesh().ndim(); ++axis) needed |= MustReduce(axis);
    if (!needed) return;
    if (same_mesh_) Move(Narrowed());
    AddReduction(Kind::kReduceScatter, Scattered());
    Spec reduced = now_;
    for (int axis = 0; axis < now_.mesh().ndim(); ++axis) {
      if (MustReduce(axis)) reduced = reduced.With(axis, Replicate());
    }
    AddReduction(Kind::kAllReduce, reduced);
  }

  // Drops what the target will not need on replicated axes, so that less is reduced.
  Spec Narrowed() const {
    Spec spec = now_;
    for (int dim = 0; dim < spec.ndim(); ++dim) {
      const std::span<const int> have = now_.AxesOf(dim), want = to_.AxesOf(dim);
      auto [rest, next] = std::mismatch(have.begin(), have.end(), want.begin(), want.end());
      if (rest != have.end()) continue;
      for (; next != want.end() && spec.placement(*next).is_replicate(); ++next) {
        spec = spec.With(*next, Shard(dim));
      }
    }
    return spec;
  }

  // Reduces onto the target's dims. For another mesh any dim will do, and the longest is evenest.
  Spec Scattered() const {
    Spec spec = now_;
    if (same_mesh_) {
      for (int dim = 0; dim < spec.ndim(); ++dim) {
        for (int axis : to_.AxesOf(dim)) {
          if (MustReduce(axis)) spec = spec.With(axis, Shard(dim));
        }
      }
    } else if (spec.ndim() > 0) {
      const Shape& shape = now_.shape();
      const int dim =
          static_cast<int>(std::max_element(shape.begin(), shape.end()) - shape.begin());
      for (int axis = 0; axis < now_.mesh().ndim(); ++axis) {
        if (MustReduce(axis)) spec = spec.With(axis, Shard(dim));
      }
    }
    return spec;
  }

  void AddReduction(Kind kind, const Spec& next) {
    if (next == now_) return;
    std::vector<int> axes;
    for (int axis = 0; axis < now_.mesh().ndim(); ++axis) {
      if (now_.placement(axis).is_partial() && !next.placement(axis).is_partial() &&
          now_.mesh().size(axis) > 1) {
        axes.push_back(axis);
      }
    }
    // A reduce-scatter brings each element from every member but its owner; an all-reduce then
    // hands it back.
    const int64_t members = RanksOn(now_.mesh(), axes);
    const __int128 received =
        ElementsHeld(now_) / members * (members - 1) * (kind == Kind::kAllReduce ? 2 : 1);
    if (received == 0) return Add(Kind::kKeep, next);
    Add(kind, next, std::move(axes), received);
  }

  // Whether the ranks along the axes that go from Shard to Partial hold their target between them,
  // so that each need only pad its part of it.
  bool SpreadSuffices() const {
    if (!same_mesh_) return false;
    Spec joined = now_;
    for (int dim = 0; dim < now_.ndim(); ++dim) {
      // Their chunks join up into one box only if they are the innermost cuts.
      bool inside = false;
      for (int axis : now_.AxesOf(dim)) {
        const bool spreads = to_.placement(axis).is_partial();
        if (inside && !spreads) return false;
        if (spreads) joined = joined.With(axis, Replicate());
        inside = spreads;
      }
    }
    return joined != now_ &&
           PlanMove(joined, to_, Dims::Filled(now_.ndim(), 0)).elements_received == 0;
  }

  // The target, but for the axes that are not Partial yet. One that cuts a dim goes on cutting it,
  // and is padded afterwards.
  Spec BeforeSpread() const {
    if (!same_mesh_) return to_.Reduced();
    Spec spec = to_;
    for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
      if (to_.placement(axis).is_partial() && now_.placement(axis).is_replicate()) {
        spec = spec.With(axis, Replicate());
      }
    }
    for (int dim = 0; dim < spec.ndim(); ++dim) {
      for (int axis : now_.AxesOf(dim)) {
        if (to_.placement(axis).is_partial()) spec = spec.With(axis, Shard(dim));
      }
    }
    return spec;
  }

  Spec now_;
  const Spec& to_;
  bool same_mesh_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<std::string> Step::AxisNames() const {
  std::vector<std::string> names;
  for (int axis : axes) names.push_back(from.mesh().axes()[axis].name);
  return names;
}

std::string_view format_as(Step::Kind kind) {
  constexpr std::string_view kNames[] = {"keep",           "spread",     "device",     "all_reduce",
                                         "reduce_scatter", "all_gather", "all_to_all", "exchange"};
  return kNames[static_cast<int>(kind)];
}

std::string format_as(const Step& step) {
  const std::string where =
      step.from.mesh() != step.to.mesh() ? fmt::format(" onto {}", step.to.mesh())
      : step.axes.empty()                ? ""
                          : fmt::format(" over {}", fmt::join(step.AxisNames(), ","));
  return fmt::format("{}{}: {} to {}", step.kind, where, ToString(step.from.placements()),
                     ToString(step.to.placements()));
}

std::vector<Step> PlanRedistribution(const Spec& from, const Spec& to) {
  if (from.shape() != to.shape() || from.dtype() != to.dtype()) {
    Fail("redistribute: the shape and dtype cannot change: {} to {}", from, to);
  }
  return Planner(from, to).Plan();
}

Step PlanMove(const Spec& from, const Spec& to, const Dims& shift) {
  Step step = {Kind::kKeep, from, to, {}, shift};
  if (from.mesh() != to.mesh()) {
    step.elements_received = ReceivedAcrossMeshes(step);
    if (step.elements_received > 0) step.kind = Kind::kExchange;
    return step;
  }
  return MoveWithinMesh(std::move(step));
}

Step PlanMirror(const Spec& spec, uint32_t dims) {
  return MoveWithinMesh({.kind = Kind::kKeep,
                         .from = spec,
                         .to = spec,
                         .shift = Dims::Filled(spec.ndim(), 0),
                         .mirrored = dims});
}

int64_t ElementsReceived(const std::vector<Step>& steps) {
  __int128 elements = 0;
  for (const Step& step : steps) elements += step.elements_received;
  return Saturate(elements);
}

int64_t Saturate(__int128 count) {
  return static_cast<int64_t>(std::min<__int128>(count, std::numeric_limits<int64_t>::max()));
}

}  // namespace weft::internal
