#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "weft/pipeline/schedule/action.h"

namespace weft {

// A table with a row of actions for each pipeline rank, known to finish. A pipeline rank is the set
// of devices that one or more stages share.
class Schedule {
 public:
  // The most that stages times microbatches may be.
  static constexpr int kMaxWork = 1 << 20;

  // Throws, naming the action, unless each stage is in one row, runs F and then either B or I and W
  // exactly once for every microbatch, and no rank waits for ever. A table of F alone is valid too.
  explicit Schedule(std::vector<std::vector<Action>> rows);

  int ranks() const { return static_cast<int>(rows_.size()); }
  int stages() const { return static_cast<int>(rank_of_stage_.size()); }
  int microbatches() const { return microbatches_; }
  bool forward_only() const { return forward_only_; }

  std::span<const Action> row(int rank) const { return rows_[rank]; }
  int RankOf(int stage) const { return rank_of_stage_[stage]; }

  // The most activations that a rank holds at once. One stage's, for one microbatch, count as one
  // from its F until its B or W ends.
  int PeakActivations(int rank) const;

  // The same forward passes on the same ranks, for evaluation.
  Schedule WithoutBackward() const;

  // For weft's own layers, down to hop_slots.

  // All actions in an order that one device could run: entry i names the rank whose next one is
  // due.
  std::span<const int> turns() const { return turns_; }

  // What `action` needs from a neighbouring stage, and what it gives to one, on any rank.
  std::optional<Hop> HopInto(const Action& action) const;
  std::optional<Hop> HopOutOf(const Action& action) const;
  // A different number for each hop, below hop_slots().
  int SlotOf(const Hop& hop) const {
    return (hop.from * microbatches_ + hop.microbatch) * 2 + (hop.forward() ? 0 : 1);
  }
  int hop_slots() const { return stages() * microbatches_ * 2; }

  friend bool operator==(const Schedule& a, const Schedule& b) { return a.rows_ == b.rows_; }

 private:
  void PlaceStages();
  void CheckPasses() const;
  void FindTurns();
  [[noreturn]] void FailStuck(std::span<const size_t> next) const;

  std::vector<std::vector<Action>> rows_;
  std::vector<int> rank_of_stage_;
  std::vector<int> turns_;
  int microbatches_ = 0;
  bool forward_only_ = true;
};

inline std::optional<Hop> Schedule::HopInto(const Action& action) const {
  const int from = action.stage + (action.pass == Pass::kForward ? -1 : 1);
  if (action.pass == Pass::kWeightGrad || from < 0 || from >= stages()) return std::nullopt;
  return Hop{from, action.stage, action.microbatch};
}

inline std::optional<Hop> Schedule::HopOutOf(const Action& action) const {
  const int to = action.stage + (action.pass == Pass::kForward ? 1 : -1);
  if (action.pass == Pass::kWeightGrad || to < 0 || to >= stages()) return std::nullopt;
  return Hop{action.stage, to, action.microbatch};
}

namespace internal {

// Throws if a schedule of this size would pass Schedule::kMaxWork.
void CheckScheduleSize(int64_t stages, int64_t microbatches);

}  // namespace internal
}  // namespace weft
