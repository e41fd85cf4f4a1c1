#pragma once

#include <memory>
#include <vector>

#include "weft/comm/world.h"

namespace weft::internal {

// The communicator that a World hands out. It checks arguments and counts traffic before a back
// end sees a call, and does the work of a group of one itself.
class WorldGroup final : public Communicator {
 public:
  // `peers` is null for a group of one.
  WorldGroup(std::span<const int> ranks, int index, Device& device,
             std::unique_ptr<Communicator> peers, Traffic& traffic);

  std::span<const int> ranks() const override { return ranks_; }
  int index() const override { return index_; }
  Work Start(const Collective& collective) override;
  void Run(const Collective& collective) override;
  void Abort() override;

 private:
  // Returns whether anything is left for `peers_` to do.
  bool CheckAndCount(const Collective& collective);

  std::vector<int> ranks_;
  int index_;
  Device& device_;
  DeviceKind device_kind_;
  std::unique_ptr<Communicator> peers_;
  Traffic& traffic_;
};

}  // namespace weft::internal
