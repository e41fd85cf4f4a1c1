#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/dtensor/checkpoint/manifest.h"
#include "weft/dtensor/named_tensor.h"

namespace weft::internal {

// Who writes what in a save.
struct SavePlan {
  // What all ranks save between them. Only rank 0 knows it.
  std::map<std::string, Manifest::Tensor, std::less<>> tensors;
  // The tensors whose shard this rank writes. None is Partial.
  NamedTensors mine;
};

// Collective over the world. Throws on all ranks if a name stands for different values, or if a
// rank of a tensor's mesh does not list it.
SavePlan PlanSave(World& world, const NamedTensors& tensors);

}  // namespace weft::internal
