#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/dtensor/checkpoint/manifest.h"
#include "weft/dtensor/named_tensor.h"

namespace weft::internal {

// Says which rank writes which tensor in a save.
struct SavePlan {
  // These are the tensors that all ranks save between them. Only rank 0 knows them.
  std::map<std::string, Manifest::Tensor, std::less<>> tensors;
  // This rank writes its shard of these tensors. None of them is Partial.
  NamedTensors mine;
};

// Collective over the world. Throws on all ranks if a name stands for different values, or if a
// rank of a tensor's mesh does not list it.
SavePlan PlanSave(World& world, const NamedTensors& tensors);

}  // namespace weft::internal
