#include "weft/comm/host_message_queue.h"

#include "weft/base/error.h"

namespace weft::internal {

void HostMessageQueue::Put(int from, std::string_view tag, std::string message) {
  messages_.emplace(std::pair(from, std::string(tag)), std::move(message));
}

bool HostMessageQueue::Has(int from, std::string_view tag) const {
  return messages_.contains({from, std::string(tag)});
}

std::string HostMessageQueue::Take(int from, std::string_view tag) {
  return std::move(messages_.extract(messages_.lower_bound({from, std::string(tag)})).mapped());
}

void CheckHostPeer(int peer, int world_size) {
  if (peer < 0 || peer >= world_size) {
    Fail("host channel: there is no rank {} in a world of {}", peer, world_size);
  }
}

}  // namespace weft::internal
