#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "weft/base/reduce_op.h"
#include "weft/kernels/tensor.h"

namespace weft {

enum class CollectiveKind : uint8_t {
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kBroadcast,
  kExchange,
  kBarrier,
};

// "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "exchange", "barrier".
std::string_view format_as(CollectiveKind kind);

// One call to a Communicator. Tensors are views with any strides, of one dtype, on the
// communicator's device. They may be uneven or empty; what one member sends and another receives
// must have the same shape. The spans need only last until Start returns.
//
//   kind            sends                  receives
//   all_reduce      1                      1, which may be the same tensor
//   reduce_scatter  one for each member    1: the reduction of everyone's part for this member
//   all_gather      1                      one from each member; its own may be the one sent
//   all_to_all      one for each member    one from each member
//   broadcast       1 on the root, else 0  1; on the root it may be the one sent
//   exchange        one for each `to`      one from each `from`
//   barrier         0                      0
//
// Every member makes every call but an exchange, which is a group of sends and receives that
// progress together and involves only the peers it names. Transfers between two members match in
// order.
struct Collective {
  CollectiveKind kind = CollectiveKind::kBarrier;
  std::span<const Tensor> sends, receives;
  std::span<const int> to, from;  // Indices in the group.
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  // Traces and messages name the mesh axes that the group spans, as in "dp,tp".
  std::string_view axes;
  // All members must agree on the next two, which only NCCL looks at.
  //
  // NCCL moves the tensors in one call, and not in rounds of 32 MiB, so kernels never have to wait
  // for it before Wait. Tensors that do not lie in a row in memory then need copies of their size.
  bool in_one_call = false;
  // A sum of bf16 travels and is added as bf16, and not as f32.
  bool narrow_sum = false;
};

// Returns how many elements member `index` of `members` receives from the others. An all-reduce
// counts as a reduce-scatter followed by an all-gather, with the size of a chunk rounded up.
int64_t ElementsReceived(const Collective& collective, int index, int members);

// A collective that has started. It keeps its tensors alive; they must not be written, nor its
// receives read, before Wait. Dropping it waits, unless an exception is in flight.
class Work {
 public:
  class Pending {
   public:
    virtual ~Pending() = default;
    virtual void Wait() = 0;
  };

  // A default Work has already finished.
  Work() = default;
  explicit Work(std::unique_ptr<Pending> pending) : pending_(std::move(pending)) {}
  Work(Work&&) = default;
  Work& operator=(Work&& other);
  ~Work();

  // Orders later kernels after the collective. On a GPU the host does not block.
  void Wait();

 private:
  std::unique_ptr<Pending> pending_;
};

// An ordered group of ranks that move tensors of one device kind. It promises only what NCCL does:
// no tags, no buffering, and matching by order, across all of a rank's communicators. Members end
// a reduction with identical bits.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // These give the members' world ranks, in the group's order, and the caller's index among them.
  virtual std::span<const int> ranks() const = 0;
  virtual int index() const = 0;
  int size() const { return static_cast<int>(ranks().size()); }

  // Starts the collective after the kernels that have been issued so far.
  [[nodiscard]] virtual Work Start(const Collective& collective) = 0;
  // Starts the collective and waits for it.
  virtual void Run(const Collective& collective) = 0;
  // Makes this rank's waits, now and later, end with an error. Any thread may call it.
  virtual void Abort() = 0;

  // These are shorthands for Run that work in place.
  void AllReduce(const Tensor& tensor, ReduceOp op = ReduceOp::kSum);
  void Broadcast(const Tensor& tensor, int root);
  void Send(const Tensor& tensor, int to);
  void Receive(const Tensor& tensor, int from);
  void Barrier();
};

}  // namespace weft
