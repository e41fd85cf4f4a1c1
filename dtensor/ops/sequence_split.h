#pragma once

#include <string>
#include <vector>

#include "weft/kernels/builtin/attention_mask.h"
#include "weft/mesh/spec.h"

namespace weft::internal {

// Says how the ranks that split attention's positions share its work. They are its members, in the
// order of their positions. All of them work this out alike, from global facts.
//
// Under a causal mask, later queries see more keys. So each member lends the second half of its
// queries to its mirror, the member that is as far from the other end, and computes the mirror's
// second half in return.
class SequenceSplit {
 public:
  using Range = kernels::KeyRange;
  // The members from `first` up to, but not including, `end`.
  struct Members {
    int first, end;
  };

  // The same axes must cut dim 1 of both specs. Without `follows_mask`, nothing is known ahead of
  // the queries' positions, and every member gets all keys.
  SequenceSplit(const Spec& query, const Spec& key, const kernels::AttentionArgs& args,
                bool follows_mask);

  int members() const { return static_cast<int>(queries_.size()); }
  int Mirror(int member) const { return members() - 1 - member; }

  Range Queries(int member) const { return queries_[member]; }
  Range Keys(int member) const { return keys_[member]; }
  // A member's queries are those that it keeps and then those that it lends, which may be none.
  Range Kept(int member) const { return {queries_[member].begin, Lent(member).begin}; }
  Range Lent(int member) const;

  // Returns a range that holds every key that one of these queries sees.
  Range KeysSeenBy(Range queries) const;
  // Returns the keys of `holder` that `receiver` computes with.
  Range Needed(int receiver, int holder) const;

  // Keys travel in a few rounds, so that a member computes with one round's while the next arrive.
  // In a round, a member receives from those that are `first` to `end` - 1 places before it,
  // counted in a circle. This returns those distances for each round.
  std::vector<Members> Rounds() const;
  // Returns the holders at these distances, as one or two runs of neighbours.
  std::vector<Members> Holders(int receiver, Members distances) const;

 private:
  int64_t MostPairs() const;

  kernels::AttentionMask mask_;
  bool follows_mask_;
  int64_t key_count_;
  std::vector<Range> queries_, keys_;
  bool lends_ = false;
};

}  // namespace weft::internal
