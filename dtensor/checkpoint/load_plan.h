#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/dtensor/checkpoint/checkpoint_folder.h"
#include "weft/dtensor/checkpoint/shard_file.h"
#include "weft/dtensor/named_tensor.h"

namespace weft::internal {

// What one rank reads in a load.
struct LoadPlan {
  struct Target {
    DTensor tensor;
    std::string stored_name;
    DType stored_dtype;
    std::vector<Block> blocks;  // Those of `shards` that hold parts of this rank's box.
  };

  std::optional<CheckpointFolder> folder;  // On rank 0 only.
  FileLocator files;
  std::vector<Target> targets;  // The tensors whose mesh has this rank.
  std::vector<DTensor> zeros;   // Those that the checkpoint may lack, and does.
  std::vector<std::string> shards;
  // This rank's share of the files to verify. It includes the manifest and every small file.
  std::vector<Manifest::File> to_verify;
  std::map<std::string, std::string> metadata;
};

// Collective over the world. Only rank 0 parses the manifest and the headers. Throws on all ranks
// if a file is missing or foreign, or if a name, shape or dtype does not match.
LoadPlan PlanLoad(World& world, const std::string& folder, const NamedTensors& tensors,
                  bool allow_unused);

}  // namespace weft::internal
