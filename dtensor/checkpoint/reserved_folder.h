#pragma once

#include <memory>
#include <string>

#include "weft/dtensor/checkpoint/checkpoint.h"

namespace weft::internal {

class FolderLock;

// Reserves the folder in which a long run saves. No other run can save there while this object
// lives. The constructor and Save are collective over the world.
class ReservedFolder {
 public:
  struct Saved {
    std::string folder;
    std::string refusal;  // This says why the reserved folder was not used, or is empty.
  };

  // Throws what CheckSavable would.
  ReservedFolder(World& world, std::string folder, const CheckpointExtras& extras);

  // Saves as SaveCheckpoint does. If the folder can no longer be used, for example because of a
  // stray file, it saves in a spare folder instead, which is the same one each time.
  Saved Save(const NamedTensors& tensors, const CheckpointExtras& extras);

 private:
  World& world_;
  std::string folder_, spare_;
  std::shared_ptr<FolderLock> lock_;  // Only rank 0 has it.
};

}  // namespace weft::internal
