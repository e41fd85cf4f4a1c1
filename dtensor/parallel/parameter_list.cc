#include "weft/dtensor/parallel/parameter_list.h"

#include <absl/container/flat_hash_set.h>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/name_claim.h"

namespace weft::internal {

NamedTensors HeldParameters(const NamedTensors& parameters) {
  NamedTensors held;
  absl::flat_hash_set<const void*> seen;
  for (const auto& [name, parameter] : parameters) {
    if (!IsFloat(parameter.dtype()) || !parameter.mesh().Contains(parameter.world().rank())) {
      continue;
    }
    if (const Node* node = StateOf(parameter).edge.node.get();
        node != nullptr && !node->is_leaf()) {
      Fail("parameter {} is the result of {}, not a leaf: call RequireGrad on it", name,
           node->name);
    }
    if (seen.insert(&StateOf(parameter)).second) held.emplace_back(name, parameter);
  }
  return held;
}

int NameNumber(const DTensor& parameter) {
  const TrainingState* training = StateOf(parameter).training.get();
  const auto claim = training != nullptr ? training->name.lock() : nullptr;
  return claim != nullptr ? claim->number() : 0;
}

}  // namespace weft::internal
