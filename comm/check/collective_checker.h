#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "weft/comm/check/collective_call.h"

namespace weft::internal {

// Checks that the ranks make matching collective calls. The calls may be added in any order, and
// each is forgotten once all its counterparts have been added.
class CollectiveChecker {
 public:
  void Add(const CollectiveCall& call);

  // Returns the first mismatch found, naming the ranks and what each of them called.
  std::optional<std::string> Mismatch() const;
  // Returns the ranks that have not yet made their counterpart of `call`, which must have been
  // added. For an exchange, only the transfers that it receives count.
  std::vector<int> Absent(const CollectiveCall& call) const;

 private:
  using CollectiveKey = std::pair<uint64_t, int64_t>;           // Group, number.
  using TransferKey = std::tuple<uint64_t, int, int, int64_t>;  // Group, from, to, number.

  void AddTransfer(const CollectiveCall& call, const MessageSpec& part, bool sent);

  std::map<CollectiveKey, std::vector<CollectiveCall>> collectives_;
  std::map<TransferKey, MessageSpec> transfers_;
  // At most one of these is set. A collective is described as late as possible, so that the message
  // names more ranks.
  std::optional<CollectiveKey> unequal_collective_;
  std::optional<std::string> unequal_transfer_;
};

// "mismatched exchange: rank 0 sends f32[3] to rank 1, which expects f32[4]".
std::string DescribeUnequalTransfer(CollectiveKind kind, int from, const MessageSpec& sent, int to,
                                    const MessageSpec& expected);

}  // namespace weft::internal
