#include "weft/comm/mpi/mpi_host_channel.h"

namespace weft::internal {

MpiHostChannel::MpiHostChannel(int world_size, ControlChannel& channel, FailureProtocol& failures,
                               ProgressEngine& engine)
    : world_size_(world_size), channel_(channel), failures_(failures), engine_(engine) {
  channel.Subscribe(ControlTopic::kHostMessage,
                    [this](int from, std::string_view body) { Deliver(from, body); });
}

void MpiHostChannel::Send(int to, std::string_view tag, std::string message) {
  CheckHostPeer(to, world_size_);
  failures_.Check();
  channel_.Send(to, ControlTopic::kHostMessage, fmt::format("{} {}{}", tag.size(), tag, message));
  ++unread_messages_;
}

void MpiHostChannel::Deliver(int from, std::string_view body) {
  const size_t tag_start = body.find(' ') + 1;
  const size_t tag_size = std::stoul(std::string(body.substr(0, tag_start)));
  queue_.Put(from, body.substr(tag_start, tag_size),
             std::string(body.substr(tag_start + tag_size)));
  --unread_messages_;
  engine_.CountProgress();
}

std::string MpiHostChannel::Receive(int from, std::string_view tag) {
  CheckHostPeer(from, world_size_);
  const auto ready = [&] {
    if (!queue_.Has(from, tag)) channel_.Poll();
    return queue_.Has(from, tag);
  };
  engine_.Await(ready, [&] { return AwaitedMessage(from, tag); });
  return queue_.Take(from, tag);
}

}  // namespace weft::internal
