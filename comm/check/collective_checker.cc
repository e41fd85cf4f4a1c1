#include "weft/comm/check/collective_checker.h"

#include <fmt/format.h>

#include <algorithm>

#include "weft/comm/check/report.h"
#include "weft/comm/rank_list.h"

namespace weft::internal {

std::string DescribeUnequalTransfer(CollectiveKind kind, int from, const MessageSpec& sent, int to,
                                    const MessageSpec& expected) {
  return fmt::format("mismatched {}: rank {} sends {} to rank {}, which expects {}", kind, from,
                     sent, to, expected);
}

void CollectiveChecker::Add(const CollectiveCall& call) {
  if (unequal_transfer_) return;
  if (call.kind == CollectiveKind::kExchange) {
    for (const MessageSpec& part : call.sends) AddTransfer(call, part, true);
    for (const MessageSpec& part : call.receives) AddTransfer(call, part, false);
    return;
  }
  const CollectiveKey key = {call.group->hash, call.number};
  std::vector<CollectiveCall>& calls = collectives_[key];
  calls.push_back(call);
  if (unequal_collective_) return;
  if (call.signature != calls.front().signature) {
    unequal_collective_ = key;
    return;
  }
  for (size_t i = 0; call.pairwise() && i + 1 < calls.size(); ++i) {
    for (const auto& [from, to] :
         {std::pair(&calls[i], &calls.back()), {&calls.back(), &calls[i]}}) {
      const MessageSpec &sent = from->SentTo(to->index), &expected = to->ReceivedFrom(from->index);
      if (sent.Matches(expected)) continue;
      unequal_transfer_ =
          DescribeUnequalTransfer(call.kind, from->rank(), sent, to->rank(), expected);
      return;
    }
  }
  if (std::ssize(calls) == call.members()) collectives_.erase(key);
}

void CollectiveChecker::AddTransfer(const CollectiveCall& call, const MessageSpec& part,
                                    bool sent) {
  if (part.number == 0 || unequal_collective_ || unequal_transfer_) return;
  const int from = sent ? call.index : part.peer, to = sent ? part.peer : call.index;
  const auto [other, first] =
      transfers_.try_emplace({call.group->hash, from, to, part.number}, part);
  if (first) return;
  const MessageSpec& other_part = other->second;
  if (!part.Matches(other_part)) {
    unequal_transfer_ =
        DescribeUnequalTransfer(call.kind, call.group->ranks[from], sent ? part : other_part,
                                call.group->ranks[to], sent ? other_part : part);
  }
  transfers_.erase(other);
}

std::vector<int> CollectiveChecker::Absent(const CollectiveCall& call) const {
  std::vector<int> absent;
  if (call.kind == CollectiveKind::kExchange) {
    for (const MessageSpec& part : call.receives) {
      const int sender = call.group->ranks[part.peer];
      if (transfers_.contains({call.group->hash, part.peer, call.index, part.number}) &&
          std::ranges::count(absent, sender) == 0) {
        absent.push_back(sender);
      }
    }
  } else if (const auto open = collectives_.find({call.group->hash, call.number});
             open != collectives_.end()) {
    absent = call.group->ranks;
    for (const CollectiveCall& other : open->second) std::erase(absent, other.rank());
  }
  return absent;
}

std::optional<std::string> CollectiveChecker::Mismatch() const {
  if (!unequal_collective_) return unequal_transfer_;
  const std::vector<CollectiveCall>& calls = collectives_.at(*unequal_collective_);
  RanksByText callers;
  for (const CollectiveCall& call : calls) callers.Add(call.rank(), FormatArguments(call));
  return fmt::format("mismatched collective #{} of {}: {}", calls[0].number,
                     FormatRanks(calls[0].group->ranks), callers.Format(" called ", "; "));
}

}  // namespace weft::internal
