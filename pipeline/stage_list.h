#pragma once

#include <span>
#include <vector>

#include "weft/pipeline/microbatch.h"
#include "weft/pipeline/stage.h"

namespace weft::internal {

// A pipeline's stages, checked against each other, and the rules for what passes between them.
//
// A value in transit is addressed: its name starts with the stage that it is for, as in "3:mask".
// One that skips stages is handed on by each of them, so all hops are between neighbours.
class StageList {
 public:
  StageList(World& world, std::vector<Stage> stages);

  World& world() const { return world_; }
  int size() const { return static_cast<int>(stages_.size()); }
  int last() const { return size() - 1; }
  const Stage& operator[](int stage) const { return stages_[stage]; }
  DeviceKind DeviceOf(int stage) const { return *stages_[stage].device; }

  // Whether the calling rank is in the stage's mesh, and the stages for which that holds.
  bool Runs(int stage) const { return stages_[stage].mesh.Contains(world_.rank()); }
  const std::vector<int>& own() const { return own_; }
  // Stages that share a device, directly or through others, have one pipeline rank.
  std::span<const int> rank_of_stage() const { return rank_of_stage_; }
  // The first stage on each different mesh. Whatever these are told, all ranks know.
  const std::vector<int>& representatives() const { return representatives_; }
  // The stages that have losses of their own, and the last one.
  const std::vector<int>& with_loss() const { return with_loss_; }

  // How an addressed value arrives at `stage`. Throws if the stage declares another shape.
  Spec ArrivalSpec(int stage, const ValueSpec& sent) const;

  struct Call {
    Values inputs, outputs;
    Values onward;                // Addressed, and not Partial.
    std::vector<DTensor> losses;  // The stage's own, which are not among the outputs.
  };
  // Runs a stage on the batch's inputs if it is the first, and else on addressed values.
  Call Run(int stage, const Values& arrived, const StageInputs& stage_inputs) const;

 private:
  void CheckStage(int stage) const;
  void CheckDeclaredInputs(int stage) const;
  void CheckArrival(int stage, const std::string& name, const Spec& sent) const;
  void GroupStages();
  Values WithOwnInputs(int stage, Values inputs, const StageInputs& stage_inputs) const;
  // Reduces a Partial output, by reduce-scatter where the next stage wants shards.
  DTensor Settled(int stage, const std::string& addressed, const DTensor& output) const;
  int Destination(int stage, const std::string& output) const;
  int Producer(int stage, const std::string& input) const;

  World& world_;
  std::vector<Stage> stages_;
  std::vector<int> own_, rank_of_stage_, representatives_, with_loss_;
};

}  // namespace weft::internal
