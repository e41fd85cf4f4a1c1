#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <span>
#include <vector>

#include "weft/pipeline/pipeline.h"
#include "weft/pipeline/schedule/lowering.h"
#include "weft/pipeline/stage_metadata_channel.h"
#include "weft/pipeline/stage_transport.h"

namespace weft::internal {

// One run of a schedule on one rank.
struct ScheduleRun {
  const Schedule& schedule;
  const RankProgram& program;
  std::span<const Microbatch> microbatches;
  // If this is null, the run keeps the outputs and computes no loss.
  const decltype(PipelineOptions::loss)* loss;
  // Whether the stages' gradient callbacks are due.
  bool reduces;
  // Called with the stage of the program's last step, if that is an action, just before it runs.
  std::function<void(int stage)> before_last_action;
};

struct RunResult {
  // The parts of the loss that this rank's stages computed, by stage. See TotalLoss.
  std::map<int, Values> losses;
  // There is one for each microbatch. They are empty outside the last stage.
  std::vector<Values> outputs;
};

RunResult Execute(const StageList& stages, StageMetadataChannel& channel, StageTransport& transport,
                  const ScheduleRun& run);

// Runs `work`, and puts the stage and microbatch in front of whatever it throws.
void Attributed(int stage, int64_t microbatch, std::string_view doing,
                absl::FunctionRef<void()> work);

// Returns a leaf that gathers the gradient of `input`. The input itself is no leaf, so a stage may
// change it in place, and its memory goes as soon as the stage is done with it.
DTensor GatherGradOf(const DTensor& input);

}  // namespace weft::internal
