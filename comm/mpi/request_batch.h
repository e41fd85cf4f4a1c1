#pragma once

#include <memory>
#include <span>
#include <vector>

#include "weft/comm/mpi/mpi_api.h"
#include "weft/comm/staging/staging.h"

namespace weft::internal {

class RequestBatch;

// All calls of one member in one group share this state.
struct MpiGroupContext {
  MPI_Comm comm;
  Device& device;
  std::span<const int> ranks;
  int index;
  uint64_t group_hash;
  // No message is longer than this, which keeps counts within an int and staging within its limit.
  int64_t tile_bytes;
  // Finished batches are kept so that their buffers can be reused.
  std::vector<std::unique_ptr<RequestBatch>> idle_batches;

  int members() const { return static_cast<int>(ranks.size()); }
};

// Describes a message that is in flight.
struct OpenMessage {
  int peer;  // This is a world rank.
  bool sends;
  uint64_t key;  // Both ends compute the same key.
};

// A batch of MPI requests that are in flight together. Their tensors must be contiguous, and must
// outlive the batch.
class RequestBatch {
 public:
  explicit RequestBatch(const MpiGroupContext& context)
      : context_(context), staging_(context.device) {}

  Staging& staging() { return staging_; }
  // An undefined tensor makes an empty message.
  void Send(const Tensor& tensor, int member, int tag);
  void Receive(const Tensor& tensor, int member, int tag);

  // Returns whether all messages are done. The batch can then be used again.
  bool Test();
  bool idle() const { return requests_.empty(); }
  // Cancels the requests that can be cancelled. Returns whether MPI has released all the memory.
  bool Cancel();
  void ListOpen(std::vector<OpenMessage>& open);

 private:
  struct Message {
    int member, tag;
    bool sends;
  };

  const MpiGroupContext& context_;
  Staging staging_;
  std::vector<MPI_Request> requests_;
  std::vector<Message> messages_;
};

}  // namespace weft::internal
