#pragma once

#include <memory>
#include <vector>

#include "weft/base/reduce_op.h"
#include "weft/comm/mpi/round.h"

// Collectives as rounds of point-to-point messages. MPI's own cannot time out or be cancelled,
// lack 16-bit floats, may drop NaN, and do not promise replicas the same bits.
namespace weft::internal {

// A part of a call that goes round by round, whatever the other parts do.
class Lane {
 public:
  virtual ~Lane() = default;

  // Completes the last round, whose messages are done, and posts the next. False if there is none.
  virtual bool Step(Round& round) = 0;
};

struct TaggedTensor {
  Tensor tensor;
  int tag;
};

// Sends `tensors` to one member, or receives them from it, in order.
std::unique_ptr<Lane> TransferLane(const MpiRoute& route, int member, bool sends,
                                   std::vector<TaggedTensor> tensors);

std::unique_ptr<Lane> AllReduceLane(const MpiRoute& route, ReduceOp op, const Tensor& in,
                                    const Tensor& out, int tag);

// `parts` go to the members.
std::unique_ptr<Lane> ReduceScatterLane(const MpiRoute& route, ReduceOp op,
                                        std::span<const Tensor> parts, const Tensor& out, int tag);

std::unique_ptr<Lane> BarrierLane(const MpiRoute& route, int tag);

// An empty message, which shows only that both ends have the same tag.
struct Signal {
  int member;
  bool sends;
  int tag;
};

std::unique_ptr<Lane> SignalLane(std::vector<Signal> signals);

}  // namespace weft::internal
