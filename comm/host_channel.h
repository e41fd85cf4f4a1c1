#pragma once

#include <string>
#include <string_view>

namespace weft {

// Small messages between world ranks, apart from all tensor traffic. Messages with one sender,
// receiver and tag arrive in order. Tags that start with "weft." are the library's.
class HostChannel {
 public:
  virtual ~HostChannel() = default;

  // A message is buffered, so this never waits for the receiver.
  virtual void Send(int to, std::string_view tag, std::string message) = 0;
  // Waits for the message, and throws if the launch's timeout passes first.
  virtual std::string Receive(int from, std::string_view tag) = 0;
};

}  // namespace weft
