#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <memory>
#include <vector>

#include "weft/comm/check/collective_call.h"

namespace weft::internal {

// The sequence numbers of one member's calls in one group.
struct GroupSequence {
  GroupSequence(std::span<const int> ranks, DeviceKind device, int rank);

  std::shared_ptr<const GroupId> id;
  int index;
  int64_t collectives = 0;
  // These count the transfers of exchanges, for each peer.
  absl::flat_hash_map<int, int64_t> sent, received;
};

// Keeps a rank's latest calls for error messages, and a running hash of all its calls. It allocates
// nothing once its ring buffer is full.
class FlightRecorder {
 public:
  // Gives the call its sequence number and records it. The reference stays valid until kCapacity
  // more calls have been recorded.
  const CollectiveCall& Record(GroupSequence& sequence, const Collective& collective);

  // Returns the recorded calls, oldest first.
  std::vector<CollectiveCall> Recent() const;
  // The balances of all ranks add up to 0 when every call so far has been matched.
  uint64_t balance() const { return balance_; }

 private:
  static constexpr int kCapacity = 32;

  std::array<CollectiveCall, kCapacity> calls_;
  uint64_t count_ = 0, balance_ = 0;
};

}  // namespace weft::internal
