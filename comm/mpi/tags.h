#pragma once

#include "weft/comm/check/call.h"

namespace weft::internal {

// The tags of one member's messages in one group. A tag is made of its call's number and of a
// running hash of the group's calls. So calls that differ never exchange a message: they stall, and
// the monitor then finds out why.
class Tags {
 public:
  explicit Tags(int largest_tag);

  // To be given each call, in order, before its tags are asked for.
  void Begin(const Call& call);

  // Between this member and `peer`, either way, in a call that is not an exchange.
  int Between(const Call& call, int peer) const;
  // For a barrier beside the call's other messages.
  int OfBarrier(const Call& call) const;
  // For one of the sends or receives of an exchange.
  int OfTransfer(const Call& call, const Part& part, bool sends) const;

 private:
  int Compose(uint64_t hash, int64_t number, bool exchange) const;

  int hash_bits_;
  uint64_t history_ = 0;
};

}  // namespace weft::internal
