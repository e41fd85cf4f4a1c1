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

// What identifies a communicator on all of its members.
struct GroupName {
  GroupName(std::span<const int> ranks, DeviceKind device);

  std::vector<int> ranks;
  DeviceKind device;
  uint64_t hash;
};

// One tensor of an exchange. In other calls, it stands for the tensors of consecutive members that
// are alike, so that a call stays small however large its group is.
struct Part {
  DType dtype = DType::kF32;
  Shape shape;
  // In an exchange: the other member, and the transfer's number between the two, from 1. An empty
  // transfer and one to oneself involve nobody else, and have the number 0. In other calls: the
  // first of the members, and 0.
  int peer = 0;
  int64_t number = 0;

  // Empty tensors are all alike.
  bool Matches(const Part& other) const;
};

// A collective as one member called it, without the data.
struct Call {
  std::shared_ptr<const GroupName> group;
  int index = 0;
  CollectiveKind kind = CollectiveKind::kBarrier;
  ReduceOp op = ReduceOp::kSum;  // kSum unless the kind reduces.
  int root = 0;                  // 0 unless it is a broadcast.
  int64_t number = 0;            // Among the group's collectives, from 1; 0 for an exchange.
  std::string axes;
  std::vector<Part> sends, receives;
  // Of all that must be the same on every member.
  uint64_t signature = 0;
  // Of the signature and, where every member knows them, the shapes of all shards. Except in an
  // all-to-all or an exchange, calls with one digest match.
  uint64_t digest = 0;
  // These add up to 0 over the members if, and for all purposes only if, their calls match.
  uint64_t balance = 0;

  int rank() const { return group->ranks[index]; }
  int members() const { return static_cast<int>(group->ranks.size()); }
  // Whether each pair of members has a shape of its own to agree on.
  bool pairwise() const {
    return kind == CollectiveKind::kReduceScatter || kind == CollectiveKind::kAllGather ||
           kind == CollectiveKind::kAllToAll;
  }
  // Not for an exchange or a barrier.
  const Part& SentTo(int member) const;
  const Part& ReceivedFrom(int member) const;

  // The same at both ends of a transfer if they agree on it and on the call.
  uint64_t TransferHash(int from, int to, const Part& part) const;
  // Computes `signature`, `digest` and `balance` from the rest.
  void Seal();
};

// "f32[2,3]".
std::string format_as(const Part& part);
// "all_reduce(sum, f32[8])", "exchange(f32[2] to rank 1)".
std::string FormatArguments(const Call& call);
// "all_reduce(sum, f32[8]) #3 of ranks 0-3 (tp)".
std::string format_as(const Call& call);

}  // namespace weft::internal
