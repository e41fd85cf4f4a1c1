#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "weft/comm/threads/group_member.h"

namespace weft::internal {

// Pairs the sends of a group of threads with their receives. Nothing is buffered. Once both ends of
// a transfer have been posted, the first of them to wait copies from the sender's tensor to the
// receiver's.
class SendRecvMatcher {
 public:
  struct Transfer;
  // Holds the transfers that one member takes part in during one exchange.
  struct Exchange {
    CollectiveCall call;
    std::vector<std::shared_ptr<Transfer>> transfers;
  };

  Exchange Start(const GroupMember& member, const Collective& collective,
                 const CollectiveCall& call);
  // Waits until all of the exchange's data has moved.
  static void Finish(const GroupMember& member, const Exchange& exchange);

 private:
  std::shared_ptr<Transfer> Connect(const GroupMember& member, const Tensor& tensor,
                                    const MessageSpec& part, bool sends, const Event& ready);

  std::mutex mutex_;
  // These transfers have only one end posted. The key is the sender, the receiver and the number.
  absl::flat_hash_map<std::tuple<int, int, int64_t>, std::shared_ptr<Transfer>> open_;
};

}  // namespace weft::internal
