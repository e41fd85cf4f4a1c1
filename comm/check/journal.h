#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <memory>
#include <vector>

#include "weft/comm/check/call.h"

namespace weft::internal {

// One member's count of the calls in one group.
struct GroupLog {
  GroupLog(std::span<const int> ranks, DeviceKind device, int rank);

  std::shared_ptr<const GroupName> name;
  int index;
  int64_t collectives = 0;
  absl::flat_hash_map<int, int64_t> sent, received;  // Transfers of exchanges, by member.
};

// A rank's latest calls, and a running hash of all of them. It allocates nothing once warm.
class Journal {
 public:
  // Numbers the call and notes it. The result lasts until kCapacity more are noted.
  const Call& Record(GroupLog& log, const Collective& collective);

  // Oldest first.
  std::vector<Call> Recent() const;
  // Adds up to 0 over all ranks when every call so far has met its match.
  uint64_t balance() const { return balance_; }

 private:
  static constexpr int kCapacity = 32;

  std::array<Call, kCapacity> calls_;
  uint64_t count_ = 0, balance_ = 0;
};

}  // namespace weft::internal
