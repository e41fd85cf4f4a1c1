#include "weft/comm/check/flight_recorder.h"

#include <algorithm>

namespace weft::internal {
namespace {

void NoteTransfers(std::span<const Tensor> tensors, std::span<const int> peers, int index,
                   absl::flat_hash_map<int, int64_t>& counts, std::vector<MessageSpec>& parts) {
  parts.clear();
  for (size_t i = 0; i < tensors.size(); ++i) {
    const bool travels = peers[i] != index && tensors[i].elements() > 0;
    parts.push_back(
        {tensors[i].dtype(), tensors[i].shape(), peers[i], travels ? ++counts[peers[i]] : 0});
  }
}

void NoteShards(std::span<const Tensor> tensors, std::vector<MessageSpec>& parts) {
  parts.clear();
  for (int member = 0; member < std::ssize(tensors); ++member) {
    const Tensor& shard = tensors[member];
    const bool like_last =
        member > 0 && (shard.elements() == 0 ? tensors[member - 1].elements() == 0
                                             : shard.shape() == tensors[member - 1].shape());
    if (!like_last) parts.push_back({shard.dtype(), shard.shape(), member});
  }
}

}  // namespace

GroupSequence::GroupSequence(std::span<const int> ranks, DeviceKind device, int rank)
    : id(std::make_shared<GroupId>(ranks, device)),
      index(static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin())) {}

const CollectiveCall& FlightRecorder::Record(GroupSequence& sequence,
                                             const Collective& collective) {
  using enum CollectiveKind;
  const CollectiveKind kind = collective.kind;
  CollectiveCall& call = calls_[count_++ % kCapacity];
  if (call.group != sequence.id) call.group = sequence.id;
  call.index = sequence.index;
  call.kind = kind;
  call.op = kind == kAllReduce || kind == kReduceScatter ? collective.op : ReduceOp::kSum;
  call.root = kind == kBroadcast ? collective.root : 0;
  call.in_one_call = kind != kExchange && collective.in_one_call;
  call.narrow_sum = kind != kExchange && collective.narrow_sum;
  call.number = kind == kExchange ? 0 : ++sequence.collectives;
  if (call.axes != collective.axes) call.axes = collective.axes;
  if (kind == kExchange) {
    NoteTransfers(collective.sends, collective.to, sequence.index, sequence.sent, call.sends);
    NoteTransfers(collective.receives, collective.from, sequence.index, sequence.received,
                  call.receives);
  } else {
    NoteShards(collective.sends, call.sends);
    NoteShards(collective.receives, call.receives);
  }
  call.ComputeHashes();
  balance_ += call.balance;
  return call;
}

std::vector<CollectiveCall> FlightRecorder::Recent() const {
  std::vector<CollectiveCall> recent;
  for (uint64_t i = count_ - std::min<uint64_t>(count_, kCapacity); i < count_; ++i) {
    recent.push_back(calls_[i % kCapacity]);
  }
  return recent;
}

}  // namespace weft::internal
