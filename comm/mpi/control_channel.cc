#include "weft/comm/mpi/control_channel.h"

#include <limits>

#include "weft/comm/mpi/mpi_session.h"

namespace weft::internal {
namespace {

bool Finished(MPI_Request& request) {
  int done = 0;
  CheckMpi(Mpi().Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

}  // namespace

void ControlChannel::Send(int to, ControlTopic topic, std::string_view body) {
  std::string bytes = static_cast<char>(topic) + std::string(body);
  if (bytes.size() > std::numeric_limits<int>::max()) {
    Fail("host channel: a message of {} bytes is past the limit of 2 GiB", bytes.size());
  }
  while (!outgoing_.empty() && Finished(outgoing_.front().request)) outgoing_.pop_front();
  Message& message = outgoing_.emplace_back(Message{std::move(bytes)});
  // A synchronous send ends only when it is being received, which Drain relies on.
  CheckMpi(Mpi().Issend(message.bytes.data(), static_cast<int>(message.bytes.size()), Mpi().byte,
                        to, kControlTag, comm_, &message.request),
           "MPI_Issend");
}

void ControlChannel::Poll() {
  while (true) {
    int found = 0, size = 0;
    MPI_Message handle = nullptr;
    MPI_Status status;
    CheckMpi(Mpi().Improbe(MPI_ANY_SOURCE, kControlTag, comm_, &found, &handle, &status),
             "MPI_Improbe");
    if (found == 0) break;
    Mpi().Get_count(&status, Mpi().byte, &size);
    Message& message = incoming_[status.MPI_SOURCE].emplace_back(Message{std::string(size, '\0')});
    CheckMpi(Mpi().Imrecv(message.bytes.data(), size, Mpi().byte, &handle, &message.request),
             "MPI_Imrecv");
  }
  for (auto entry = incoming_.begin(); entry != incoming_.end();) {
    auto& [from, messages] = *entry;
    while (!messages.empty() && Finished(messages.front().request)) {
      const std::string bytes = std::move(messages.front().bytes);
      messages.pop_front();
      if (!delivering_) continue;
      handlers_.at(static_cast<ControlTopic>(bytes[0]))(from, std::string_view(bytes).substr(1));
    }
    entry = messages.empty() ? incoming_.erase(entry) : std::next(entry);
  }
}

bool ControlChannel::Drain() {
  Poll();
  outgoing_.remove_if([](Message& message) { return Finished(message.request); });
  if (!outgoing_.empty()) return false;
  if (!draining_) CheckMpi(Mpi().Ibarrier(comm_, &drained_), "MPI_Ibarrier");
  draining_ = true;
  return Finished(drained_) && incoming_.empty();
}

}  // namespace weft::internal
