#include "weft/comm/threads/thread_host_channel.h"

namespace weft::internal {

void ThreadHostChannel::Send(int from, int to, std::string_view tag, std::string message) {
  CheckHostPeer(to, coordinator_.size());
  coordinator_.Poll(from, 0, [] { return Awaited(); });
  Mailbox& box = boxes_[to];
  {
    const std::lock_guard lock(box.mutex);
    box.queue.Put(from, tag, std::move(message));
  }
  ++box.deliveries;
  coordinator_.Wake(to);
}

std::string ThreadHostChannel::Receive(int from, int to, std::string_view tag) {
  CheckHostPeer(from, coordinator_.size());
  Mailbox& box = boxes_[to];
  // The count of deliveries keeps a spinning receiver off the mutex.
  std::atomic<int64_t> searched = -1;
  const auto arrived = [&] {
    const int64_t deliveries = box.deliveries;
    if (deliveries == searched) return false;
    const std::lock_guard lock(box.mutex);
    if (box.queue.Has(from, tag)) return true;
    searched = deliveries;
    return false;
  };
  coordinator_.Await(to, arrived, [&] { return AwaitedMessage(from, tag); });
  const std::lock_guard lock(box.mutex);
  return box.queue.Take(from, tag);
}

}  // namespace weft::internal
