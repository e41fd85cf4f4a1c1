#pragma once

#include "weft/comm/host_channel.h"
#include "weft/comm/host_message_queue.h"
#include "weft/comm/mpi/progress_engine.h"

namespace weft::internal {

// Carries host-channel messages between processes.
class MpiHostChannel final : public HostChannel {
 public:
  MpiHostChannel(int world_size, ControlChannel& channel, FailureProtocol& failures,
                 ProgressEngine& engine);

  void Send(int to, std::string_view tag, std::string message) override;
  std::string Receive(int from, std::string_view tag) override;

  // Returns the messages sent minus those that have arrived. The sum over all processes is the
  // number in flight.
  int64_t unread_messages() const { return unread_messages_; }

 private:
  void Deliver(int from, std::string_view body);

  int world_size_;
  ControlChannel& channel_;
  FailureProtocol& failures_;
  ProgressEngine& engine_;
  HostMessageQueue queue_;
  int64_t unread_messages_ = 0;
};

}  // namespace weft::internal
