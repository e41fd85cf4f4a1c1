#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <string>

#include "weft/comm/mpi/mpi_api.h"

namespace weft::internal {

enum class ControlTopic : char { kHostMessage, kStatus, kProbe, kOutcome };

// Carries all messages between processes that are not tensors. Between any two processes they
// arrive in order, whatever their topics. No call blocks.
class ControlChannel {
 public:
  using Handler = std::function<void(int from, std::string_view body)>;

  explicit ControlChannel(MPI_Comm comm) : comm_(comm) {}

  // Every topic needs a handler before the first Poll.
  void Subscribe(ControlTopic topic, Handler handler) { handlers_[topic] = std::move(handler); }
  void Send(int to, ControlTopic topic, std::string_view body);
  // Passes the messages that have arrived to their handlers.
  void Poll();
  // From now on, messages that arrive are dropped.
  void StopDelivering() { delivering_ = false; }
  // The process calls this repeatedly once it has nothing more to send or receive. It returns true
  // when all processes have reached that point and no message is in flight.
  bool Drain();

 private:
  struct Message {
    std::string bytes;
    MPI_Request request = Mpi().request_null;
  };

  MPI_Comm comm_;
  std::map<ControlTopic, Handler> handlers_;
  std::list<Message> outgoing_;
  std::map<int, std::deque<Message>> incoming_;
  bool delivering_ = true, draining_ = false;
  MPI_Request drained_ = Mpi().request_null;
};

}  // namespace weft::internal
