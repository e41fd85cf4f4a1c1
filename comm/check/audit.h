#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "weft/comm/check/call.h"

namespace weft::internal {

// Compares calls of different ranks, given in any order, and forgets those that have met their
// match.
class Audit {
 public:
  void Add(const Call& call);

  // The first mismatch found, naming the ranks and what each of them called.
  std::optional<std::string> Mismatch() const;
  // The ranks whose counterparts of `call`, which has been added, have not been. Of an exchange,
  // only the transfers that it receives count.
  std::vector<int> Absent(const Call& call) const;

 private:
  using CollectiveKey = std::pair<uint64_t, int64_t>;           // Group, number.
  using TransferKey = std::tuple<uint64_t, int, int, int64_t>;  // Group, from, to, number.

  void AddTransfer(const Call& call, const Part& part, bool sent);

  std::map<CollectiveKey, std::vector<Call>> collectives_;
  std::map<TransferKey, Part> transfers_;
  // At most one is set. A collective is described late, to name as many ranks as possible.
  std::optional<CollectiveKey> unequal_collective_;
  std::optional<std::string> unequal_transfer_;
};

// "mismatched exchange: rank 0 sends f32[3] to rank 1, which expects f32[4]".
std::string DescribeUnequalTransfer(CollectiveKind kind, int from, const Part& sent, int to,
                                    const Part& expected);

}  // namespace weft::internal
