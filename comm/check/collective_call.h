#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/base/device_kind.h"
#include "weft/comm/communicator.h"

namespace weft::internal {

// Folds `value` into `hash`. Unlike Abseil's hashes, it is the same in every process.
constexpr uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U + 1;
  return hash ^ (hash >> 29);
}

// Identifies a communicator in the same way on all of its members.
struct GroupId {
  GroupId(std::span<const int> ranks, DeviceKind device);

  std::vector<int> ranks;
  DeviceKind device;
  uint64_t hash;
};

// Describes a tensor that a call sends or receives. In an exchange it stands for one transfer. In
// other calls it stands for a run of consecutive members whose tensors are alike, so that a call
// stays small however large its group is.
struct MessageSpec {
  DType dtype = DType::kF32;
  Shape shape;
  // In an exchange, `peer` is the other member and `number` counts the transfers between the two,
  // from 1. An empty transfer and one to oneself involve nobody else, and have the number 0. In
  // other calls, `peer` is the first member of the run and `number` is 0.
  int peer = 0;
  int64_t number = 0;

  // Any two empty tensors match.
  bool Matches(const MessageSpec& other) const;
};

// A collective as one member called it, without the data.
struct CollectiveCall {
  std::shared_ptr<const GroupId> group;
  int index = 0;
  CollectiveKind kind = CollectiveKind::kBarrier;
  ReduceOp op = ReduceOp::kSum;                  // It is kSum unless the kind reduces.
  int root = 0;                                  // It is 0 except in a broadcast.
  bool in_one_call = false, narrow_sum = false;  // They are false in an exchange.
  // The sequence number counts the group's collectives from 1. It is 0 for an exchange.
  int64_t number = 0;
  std::string axes;
  std::vector<MessageSpec> sends, receives;
  // This hashes everything that must be the same on every member.
  uint64_t signature = 0;
  // This hashes the signature and, where every member knows them, the shapes of all shards. Calls
  // with the same digest match, except in an all-to-all or an exchange.
  uint64_t digest = 0;
  // The members' balances add up to 0 if their calls match. Calls that differ could do so only
  // through a collision of 64-bit hashes.
  uint64_t balance = 0;

  int rank() const { return group->ranks[index]; }
  int members() const { return static_cast<int>(group->ranks.size()); }
  // Returns whether each pair of members has a shape of its own to agree on.
  bool pairwise() const {
    return kind == CollectiveKind::kReduceScatter || kind == CollectiveKind::kAllGather ||
           kind == CollectiveKind::kAllToAll;
  }
  // These must not be called for an exchange or a barrier.
  const MessageSpec& SentTo(int member) const;
  const MessageSpec& ReceivedFrom(int member) const;

  // Both ends of a transfer get the same hash if they agree on the transfer and on the call.
  uint64_t TransferHash(int from, int to, const MessageSpec& part) const;
  // Computes `signature`, `digest` and `balance` from the other fields.
  void ComputeHashes();
};

// "f32[2,3]".
std::string format_as(const MessageSpec& part);
// "all_reduce(sum, f32[8])", "exchange(f32[2] to rank 1)".
std::string FormatArguments(const CollectiveCall& call);
// "all_reduce(sum, f32[8]) #3 of ranks 0-3 (tp)".
std::string format_as(const CollectiveCall& call);

}  // namespace weft::internal
