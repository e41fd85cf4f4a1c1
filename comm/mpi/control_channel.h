#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <list>
#include <map>
#include <string>

#include "weft/comm/mpi/mpi_api.h"

namespace weft::internal {

// Byte strings between processes, in order between any two. No call blocks.
class ControlChannel {
 public:
  explicit ControlChannel(MPI_Comm comm) : comm_(comm) {}

  void Send(int to, std::string bytes);
  // Moves messages along, and hands over those that have arrived.
  void Pump(absl::FunctionRef<void(int from, std::string_view bytes)> deliver);
  // To be called again and again once the process has nothing more to send. Drops what arrives,
  // and returns true when all processes have come to this and no message is under way.
  bool Drain();

 private:
  struct Message {
    std::string bytes;
    MPI_Request request = Mpi().request_null;
  };

  MPI_Comm comm_;
  std::list<Message> outgoing_;
  std::map<int, std::deque<Message>> incoming_;
  bool draining_ = false;
  MPI_Request drained_ = Mpi().request_null;
};

}  // namespace weft::internal
