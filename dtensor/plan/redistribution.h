#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/mesh/spec.h"

namespace weft::internal {

// One stage of a change of layout, as all ranks see it.
struct Step {
  enum class Kind : uint8_t {
    kKeep,    // Every rank holds its new box already.
    kSpread,  // Axes become Partial, with no traffic.
    kDevice,  // Only the device kind changes.
    kAllReduce,
    kReduceScatter,
    kAllGather,
    kAllToAll,
    kExchange,
  };

  Kind kind;
  Spec from, to;
  // The mesh axes that the traffic runs along; none if it crosses to another mesh.
  std::vector<int> axes;
  // Element i of the source is element i + shift of the target.
  Dims shift;
  int64_t elements_received = 0;  // Over all ranks.
  // Bit i is set if each rank's target is the mirror image of its box along dim i. The elements
  // arrive in the source's order. Such a step has no shift.
  uint32_t mirrored = 0;

  bool mirrors(int dim) const { return (mirrored >> dim & 1) != 0; }
  bool communicates() const { return kind >= Kind::kAllReduce; }
  std::vector<std::string> AxisNames() const;
};

// "keep", "spread", "device", "all_reduce", "reduce_scatter", "all_gather", "all_to_all",
// "exchange".
std::string_view format_as(Step::Kind kind);
// "all_gather over tp: S0 to R".
std::string format_as(const Step& step);

// The steps from one spec to another of the same shape and dtype, on any mesh. Without Partial, a
// rank receives exactly the elements that it lacks.
std::vector<Step> PlanRedistribution(const Spec& from, const Spec& to);

// The one step that copies a tensor into the overlapping part of another, of any shape with as
// many dims. Both must be Partial on the same axes.
Step PlanMove(const Spec& from, const Spec& to, const Dims& shift);

// The one step that brings each rank the mirror image of its box along the dims whose bits are set.
Step PlanMirror(const Spec& spec, uint32_t dims);

int64_t ElementsReceived(const std::vector<Step>& steps);

// Counts over all ranks can pass 2^63, and then stop there.
int64_t Saturate(__int128 count);

}  // namespace weft::internal
