#include "weft/comm/check/collective_call.h"

#include <fmt/format.h>

#include <algorithm>

#include "weft/comm/rank_list.h"

namespace weft::internal {
namespace {

using enum CollectiveKind;

uint64_t MixShape(uint64_t hash, const Shape& shape) {
  if (shape.product() == 0) return Mix(hash, 0);
  for (int64_t size : shape) hash = Mix(hash, size);
  return hash;
}

uint64_t MixShards(uint64_t hash, const std::vector<MessageSpec>& shards) {
  for (const MessageSpec& part : shards) hash = MixShape(Mix(hash, part.peer), part.shape);
  return hash;
}

const MessageSpec& PartOf(const std::vector<MessageSpec>& parts, int member) {
  return *(std::ranges::upper_bound(parts, member, {}, &MessageSpec::peer) - 1);
}

std::string FormatTransfers(const CollectiveCall& call) {
  constexpr int kMostShown = 4;
  std::string text;
  int count = 0;
  for (const std::vector<MessageSpec>* parts : {&call.sends, &call.receives}) {
    for (const MessageSpec& part : *parts) {
      if (++count > kMostShown) continue;
      text += fmt::format("{}{} {} rank {}", count > 1 ? ", " : "", part,
                          parts == &call.sends ? "to" : "from", call.group->ranks[part.peer]);
    }
  }
  return count > kMostShown ? fmt::format("{} and {} more", text, count - kMostShown) : text;
}

}  // namespace

GroupId::GroupId(std::span<const int> ranks, DeviceKind device)
    : ranks(ranks.begin(), ranks.end()), device(device), hash(Mix(1, static_cast<int>(device))) {
  for (int rank : ranks) hash = Mix(hash, rank);
}

bool MessageSpec::Matches(const MessageSpec& other) const {
  return dtype == other.dtype &&
         (shape == other.shape || (shape.product() == 0 && other.shape.product() == 0));
}

const MessageSpec& CollectiveCall::SentTo(int member) const { return PartOf(sends, member); }
const MessageSpec& CollectiveCall::ReceivedFrom(int member) const {
  return PartOf(receives, member);
}

uint64_t CollectiveCall::TransferHash(int from, int to, const MessageSpec& part) const {
  const uint64_t ends = static_cast<uint64_t>(from) << 36 | static_cast<uint64_t>(to) << 4;
  const uint64_t hash = Mix(Mix(signature, ends | static_cast<int>(part.dtype)), part.number);
  return MixShape(hash, part.shape);
}

void CollectiveCall::ComputeHashes() {
  uint64_t header =
      static_cast<uint64_t>(root) << 16 | static_cast<int>(kind) << 8 | static_cast<int>(op) << 4;
  header |= (in_one_call ? 1 << 14 : 0) | (narrow_sum ? 1 << 15 : 0);
  if (kind != kExchange && kind != kBarrier) header |= static_cast<int>(receives[0].dtype);
  signature = Mix(Mix(group->hash, number), header);
  if (kind == kAllReduce || kind == kBroadcast) signature = MixShape(signature, receives[0].shape);
  digest = signature;
  if (kind == kAllGather) digest = MixShards(signature, receives);
  if (kind == kReduceScatter) digest = MixShards(signature, sends);

  if (kind == kExchange) {
    balance = 0;
    for (const MessageSpec& part : sends) {
      if (part.number != 0) balance += TransferHash(index, part.peer, part);
    }
    for (const MessageSpec& part : receives) {
      if (part.number != 0) balance -= TransferHash(part.peer, index, part);
    }
    return;
  }
  balance = index == 0 ? digest - digest * members() : digest;
  for (int peer = 0; kind == kAllToAll && peer < members(); ++peer) {
    if (peer == index) continue;
    balance +=
        TransferHash(index, peer, SentTo(peer)) - TransferHash(peer, index, ReceivedFrom(peer));
  }
}

std::string format_as(const MessageSpec& part) {
  return fmt::format("{}{}", part.dtype, part.shape);
}

std::string FormatArguments(const CollectiveCall& call) {
  switch (call.kind) {
    case kAllReduce:
    case kReduceScatter:
      return fmt::format("{}({}, {}{})", call.kind, call.op, call.receives[0],
                         call.narrow_sum ? ", narrow" : "");
    case kAllGather:
    case kAllToAll:
      return fmt::format("{}({})", call.kind, call.SentTo(call.index));
    case kBroadcast:
      return fmt::format("broadcast({} from rank {})", call.receives[0],
                         call.group->ranks[call.root]);
    case kExchange:
      return fmt::format("exchange({})", FormatTransfers(call));
    case kBarrier:
      break;
  }
  return "barrier";
}

std::string format_as(const CollectiveCall& call) {
  return fmt::format("{}{} of {}{}", FormatArguments(call),
                     call.number > 0 ? fmt::format(" #{}", call.number) : "",
                     FormatRanks(call.group->ranks),
                     call.axes.empty() ? "" : fmt::format(" ({})", call.axes));
}

}  // namespace weft::internal
