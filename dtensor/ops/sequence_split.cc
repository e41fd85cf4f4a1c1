#include "weft/dtensor/ops/sequence_split.h"

#include <algorithm>

namespace weft::internal {
namespace {

// Each round costs a few launches, and only the first is not hidden behind computing.
constexpr int kMostKeyRounds = 4;
// Lending must save the fullest member this share of its work to be worth the traffic.
constexpr double kLeastSaving = 0.05;

// Returns each shard's part of dim 1, in order.
std::vector<SequenceSplit::Range> ShardsOfPositions(const Spec& spec) {
  const std::span<const int> axes = spec.AxesOf(1);
  std::vector<SequenceSplit::Range> ranges;
  for (const int rank : spec.mesh().RanksAlong(axes, spec.mesh().ranks()[0])) {
    const Interval chunk =
        ChunkAt(spec.shape()[1], axes, spec.mesh(), spec.mesh().CoordinateOf(rank));
    const int64_t begin = ranges.empty() ? 0 : ranges.back().end;
    ranges.push_back({begin, begin + chunk.size});
  }
  return ranges;
}

}  // namespace

SequenceSplit::SequenceSplit(const Spec& query, const Spec& key, const kernels::AttentionArgs& args,
                             bool follows_mask)
    : mask_(args, query.shape()[1], key.shape()[1]),
      follows_mask_(follows_mask),
      key_count_(key.shape()[1]),
      queries_(ShardsOfPositions(query)),
      keys_(ShardsOfPositions(key)) {
  const auto plain = static_cast<double>(MostPairs());
  lends_ = true;
  lends_ = static_cast<double>(MostPairs()) < plain * (1 - kLeastSaving);
}

int64_t SequenceSplit::MostPairs() const {
  const auto pairs = [&](Range range) { return mask_.CountPairs(range.begin, range.size()); };
  int64_t most = 0;
  for (int member = 0; member < members(); ++member) {
    most = std::max(most, pairs(Kept(member)) + pairs(Lent(Mirror(member))));
  }
  return most;
}

SequenceSplit::Range SequenceSplit::Lent(int member) const {
  const Range own = queries_[member];
  return {own.end - (lends_ && Mirror(member) != member ? own.size() / 2 : 0), own.end};
}

SequenceSplit::Range SequenceSplit::KeysSeenBy(Range queries) const {
  if (!follows_mask_ && queries.size() > 0) return {0, key_count_};
  return mask_.KeysOfQueries(0, queries.begin, queries.size());
}

SequenceSplit::Range SequenceSplit::Needed(int receiver, int holder) const {
  const auto seen = [&](Range queries) { return KeysSeenBy(queries).Within(keys_[holder]); };
  return seen(Kept(receiver)).Joined(seen(Lent(Mirror(receiver))));
}

std::vector<SequenceSplit::Members> SequenceSplit::Rounds() const {
  const int step = kernels::CeilDiv(members() - 1, kMostKeyRounds);
  std::vector<Members> rounds;
  for (int first = 1; first < members(); first += step) {
    rounds.push_back({first, std::min(first + step, members())});
  }
  return rounds;
}

std::vector<SequenceSplit::Members> SequenceSplit::Holders(int receiver, Members distances) const {
  const int first = receiver - distances.end + 1, end = receiver - distances.first + 1;
  std::vector<Members> runs;
  if (end > 0) runs.push_back({std::max(first, 0), end});
  if (first < 0) runs.push_back({first + members(), std::min(end, 0) + members()});
  return runs;
}

}  // namespace weft::internal
