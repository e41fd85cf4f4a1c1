#pragma once

#include <span>

#include "weft/comm/threads/thread_coordinator.h"
#include "weft/kernels/device.h"

namespace weft::internal {

// One thread rank as a member of one group.
struct GroupMember {
  ThreadCoordinator& coordinator;
  Device& device;
  std::span<const int> ranks;
  int index;
  // This is true if kernels have finished when they return, so that no events are needed.
  bool synchronous;

  int rank() const { return ranks[index]; }
  int members() const { return static_cast<int>(ranks.size()); }

  // Returns an event that follows the kernels that this member has issued so far.
  Event Now() const { return synchronous ? nullptr : device.Record(Stream::kCompute); }
  // Makes the member's later kernels wait for `event`.
  void After(const Event& event) const {
    if (event != nullptr) device.WaitOn(Stream::kCompute, event);
  }
};

}  // namespace weft::internal
