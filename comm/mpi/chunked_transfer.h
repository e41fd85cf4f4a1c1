#pragma once

#include <memory>
#include <vector>

#include "weft/base/reduce_op.h"
#include "weft/comm/mpi/request_batch.h"

// Collectives are built from rounds of point-to-point messages. MPI's own collectives cannot time
// out or be cancelled, lack 16-bit floats, may drop NaN, and do not promise replicas the same bits.
namespace weft::internal {

// Moves one part of a call in chunks, one batch of messages at a time, independently of the call's
// other parts.
class ChunkedTransfer {
 public:
  virtual ~ChunkedTransfer() = default;

  // Completes the previous batch, whose messages are done, and posts the next. Returns false if
  // nothing is left to post.
  virtual bool Step(RequestBatch& batch) = 0;
};

struct TaggedTensor {
  Tensor tensor;
  int tag;
};

// Sends `tensors` to one member, or receives them from it, in order.
std::unique_ptr<ChunkedTransfer> MakePointToPoint(const MpiGroupContext& context, int member,
                                                  bool sends, std::vector<TaggedTensor> tensors);

std::unique_ptr<ChunkedTransfer> MakeAllReduce(const MpiGroupContext& context, ReduceOp op,
                                               const Tensor& in, const Tensor& out, int tag);

// `parts` has one tensor for each member.
std::unique_ptr<ChunkedTransfer> MakeReduceScatter(const MpiGroupContext& context, ReduceOp op,
                                                   std::span<const Tensor> parts, const Tensor& out,
                                                   int tag);

std::unique_ptr<ChunkedTransfer> MakeBarrier(const MpiGroupContext& context, int tag);

// A signal is an empty message. Its arrival shows only that both ends have the same tag.
struct Signal {
  int member;
  bool sends;
  int tag;
};

std::unique_ptr<ChunkedTransfer> MakeSignals(std::vector<Signal> signals);

}  // namespace weft::internal
