#pragma once

#include <span>
#include <vector>

#include "weft/dtensor/plan/rule.h"
#include "weft/mesh/spec.h"

namespace weft::internal {

// How one call of an op runs. All ranks reach the same plan without talking.
struct OpPlan {
  std::vector<Spec> inputs;  // What the inputs are redistributed to first.
  std::vector<Spec> outputs;
  bool decompose = false;
  // The op computes the parts of an f16 sum, which may overflow where the sum does not.
  bool sums_in_f16 = false;
  // Whether a result combines many elements of an input by arithmetic, or picks one of them.
  enum class Folding : uint8_t { kNone, kComputes, kPicks } folding = Folding::kNone;
  uint32_t folded_axes = 0;    // Bit i is set if mesh axis i splits those elements.
  int64_t bytes_received = 0;  // By those redistributions, over all ranks.
};

// The valid shardings that are cheapest to reach. Traffic is weighed by how far the fullest rank's
// work would then exceed the average. Ties keep the inputs' own, and then leave that rank the least
// to hold. Throws if the inputs do not fit the rule or share no mesh and device
// kind. The caller adds the op's name and specs.
OpPlan Propagate(const Rule& rule, std::span<const Spec> inputs);

}  // namespace weft::internal
