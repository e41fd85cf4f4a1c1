#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/sequence_split.h"

namespace weft::internal {

// The tensors of some neighbouring positions, which their dim 1 counts.
struct Positions {
  SequenceSplit::Range range;
  std::vector<Tensor> tensors;

  // Returns views of a part of the range.
  Positions Narrow(SequenceSplit::Range part) const;
  // Returns new tensors like these, for another range.
  Positions EmptyFor(SequenceSplit::Range other) const;
};

// Tensors that are on their way to this rank, and the collective that brings them.
struct Arriving {
  std::vector<Positions> parts;
  Work work;

  std::vector<Positions> Wait() {
    work.Wait();
    return std::move(parts);
  }
};

// One member's traffic in a SequenceSplit. All members must start the same moves in the same order.
class SequenceExchange {
 public:
  // `split` must outlive this. `query` is the spec that it was made from.
  SequenceExchange(Context& context, const SequenceSplit& split, const Spec& query);

  int member() const { return group_.index(); }

  // Sends `sent` to the mirror, and receives the mirror's tensors for `range`, as one part.
  Arriving Swap(const Positions& sent, SequenceSplit::Range range) const;
  // Sends and receives one round's keys and values. Each run of holders gives one part.
  Arriving Gather(const Positions& own, SequenceSplit::Members round) const;
  // The reverse: sends the gradients of those parts to their holders, and receives a part from each
  // member that was sent some of `own`.
  Arriving Scatter(const std::vector<Positions>& grads, const Positions& own,
                   SequenceSplit::Members round) const;

 private:
  // The tensors of one direction, each with its peer.
  struct Messages {
    std::vector<Tensor> tensors;
    std::vector<int> peers;

    void Add(int peer, const Positions& positions);
  };

  // Lists what this member exchanges with each of a round's holders, out of its `parts`.
  Messages ByHolder(const std::vector<Positions>& parts, SequenceSplit::Members round) const;
  Work Start(const Messages& sends, const Messages& receives) const;

  const SequenceSplit& split_;
  Communicator& group_;
  std::string axes_;
};

}  // namespace weft::internal
