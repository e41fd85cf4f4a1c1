#pragma once

#include <memory>
#include <string>

#include "weft/dtensor/checkpoint/checkpoint.h"

namespace weft::internal {

class FolderLock;

// The folder in which a long run saves. No other run can save there while this object lives.
// Everything is collective over the world.
class ReservedFolder {
 public:
  struct Saved {
    std::string folder;
    std::string refusal;  // Why that is not the reserved one; empty if it is.
  };

  // Throws what CheckSavable would.
  ReservedFolder(World& world, std::string folder, const CheckpointExtras& extras);

  // Saves as SaveCheckpoint does. If the folder is refused by now, as for a stray file, it saves in
  // a new one instead, which is the same one each time.
  Saved Save(const NamedTensors& tensors, const CheckpointExtras& extras);

 private:
  World& world_;
  std::string folder_, spare_;
  std::shared_ptr<FolderLock> lock_;  // On rank 0 only.
};

}  // namespace weft::internal
