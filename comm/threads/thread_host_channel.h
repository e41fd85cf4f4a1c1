#pragma once

#include <mutex>
#include <vector>

#include "weft/comm/host_message_queue.h"
#include "weft/comm/threads/thread_coordinator.h"

namespace weft::internal {

// Carries host-channel messages between thread ranks.
class ThreadHostChannel {
 public:
  explicit ThreadHostChannel(ThreadCoordinator& coordinator)
      : coordinator_(coordinator), boxes_(coordinator.size()) {}

  void Send(int from, int to, std::string_view tag, std::string message);
  std::string Receive(int from, int to, std::string_view tag);

 private:
  struct alignas(kCacheLine) Mailbox {
    std::atomic<int64_t> deliveries = 0;
    std::mutex mutex;
    HostMessageQueue queue;
  };

  ThreadCoordinator& coordinator_;
  std::vector<Mailbox> boxes_;
};

}  // namespace weft::internal
