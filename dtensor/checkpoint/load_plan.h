#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/dtensor/checkpoint/checkpoint_folder.h"
#include "weft/dtensor/checkpoint/shard_file.h"
#include "weft/dtensor/named_tensor.h"

namespace weft::internal {

// Says what one rank reads in a load.
struct LoadPlan {
  struct Target {
    DTensor tensor;
    std::string stored_name;
    DType stored_dtype;
    std::vector<Block> blocks;  // These blocks of `shards` hold parts of this rank's box.
  };

  std::optional<CheckpointFolder> folder;  // Only rank 0 has it.
  FileLocator files;
  std::vector<Target> targets;  // These are the tensors whose mesh has this rank.
  std::vector<DTensor> zeros;   // These tensors are optional and absent, and become zeros.
  std::vector<std::string> shards;
  // This rank verifies these files. They include the manifest and every small file.
  std::vector<Manifest::File> to_verify;
  std::map<std::string, std::string> metadata;
};

// Collective over the world. Only rank 0 parses the manifest and the headers. Throws on all ranks
// if a file is missing or foreign, or if a name, shape or dtype does not match.
LoadPlan PlanLoad(World& world, const std::string& folder, const NamedTensors& tensors,
                  bool allow_unused);

}  // namespace weft::internal
