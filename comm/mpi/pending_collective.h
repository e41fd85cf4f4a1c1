#pragma once

#include <absl/container/inlined_vector.h>

#include "weft/comm/mpi/chunked_transfer.h"

namespace weft::internal {

// Holds the transfers that make up one member's part in one call, while they are in flight.
class PendingCollective {
 public:
  explicit PendingCollective(MpiGroupContext& context) : context_(context) {}
  PendingCollective(const PendingCollective&) = delete;
  ~PendingCollective();

  // Posts the transfer's first batch of messages.
  void Add(std::unique_ptr<ChunkedTransfer> transfer);
  // Advances all transfers, and returns how many batches completed.
  int Advance();
  bool done() const { return running_ == 0; }
  void ListOpen(std::vector<OpenMessage>& open) const;

 private:
  struct ActiveTransfer {
    std::unique_ptr<ChunkedTransfer> transfer;
    std::unique_ptr<RequestBatch> batch;  // It is null once the transfer is done.
  };

  void Step(ActiveTransfer& active);

  MpiGroupContext& context_;
  absl::InlinedVector<ActiveTransfer, 2> transfers_;
  int running_ = 0;
};

}  // namespace weft::internal
