#pragma once

#include "weft/comm/check/collective_call.h"

namespace weft::internal {

// Makes the MPI tags of one member's messages in one group. A tag consists of its call's sequence
// number and a running hash of the group's calls. Mismatched calls therefore never exchange a
// message. They stall, and the FailureDetector then finds out why.
class TagGenerator {
 public:
  explicit TagGenerator(int largest_tag);

  // The member passes each call here, in order, before it asks for that call's tags.
  void Begin(const CollectiveCall& call);

  // Returns the tag between this member and `peer`, in either direction, in a call that is not an
  // exchange.
  int Between(const CollectiveCall& call, int peer) const;
  // Returns the tag of a barrier that runs beside the call's other messages.
  int OfBarrier(const CollectiveCall& call) const;
  // Returns the tag of one of the sends or receives of an exchange.
  int OfTransfer(const CollectiveCall& call, const MessageSpec& part, bool sends) const;

 private:
  int Compose(uint64_t hash, int64_t number, bool exchange) const;

  int hash_bits_;
  uint64_t history_ = 0;
};

}  // namespace weft::internal
