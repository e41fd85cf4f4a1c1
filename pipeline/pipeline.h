#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "weft/pipeline/microbatch.h"
#include "weft/pipeline/schedule/generators.h"
#include "weft/pipeline/stage.h"

namespace weft {

struct PipelineOptions {
  // A kind serves any number of microbatches, and a table only its own. Stages that share devices
  // form one pipeline rank. GPipe, 1F1B and forward-only take any placement; the others need the
  // one that StageMeshes gives.
  std::variant<ScheduleKind, Schedule> schedule = ScheduleKind::kOneForwardOneBackward;
  // The mean loss of one microbatch, as a tensor with one element. It runs with the last stage, and
  // may be left out if a stage has losses of its own.
  std::function<DTensor(const Values& outputs, const Values& targets)> loss;
  // Parameters of which several stages hold a copy. Any other name in two stages is refused.
  std::vector<std::string> tied;
};

// The mesh of each stage, when `axis` of `mesh` counts the ranks of a schedule of this kind.
// `stages_per_rank` of 0 means the kind's default.
std::vector<DeviceMesh> StageMeshes(const DeviceMesh& mesh, std::string_view axis,
                                    ScheduleKind kind = ScheduleKind::kOneForwardOneBackward,
                                    int stages_per_rank = 0);

// Runs stages over microbatches. The constructor and every method are collective over the ranks of
// all stages, which must pass the same number of microbatches. An error in a stage names the stage
// and the microbatch, and leaves the pipeline unusable.
//
// Stages draw the random numbers that one device would draw for the whole batch, from the current
// RandomPosition. Train, Evaluate and Forward then move that position to the next step.
class Pipeline {
 public:
  // Checks the stages against each other and connects neighbours.
  Pipeline(World& world, std::vector<Stage> stages, PipelineOptions options = {});
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  ~Pipeline();

  // Adds the gradient of the batch's loss, the weighted mean of the microbatches', to the
  // parameters. Returns that loss, as Broadcast would. With `reduce`, it ends by reducing gradients
  // that are Partial and adding up tied ones; pass false in all calls of an accumulation but the
  // last.
  DTensor Train(std::span<const Microbatch> microbatches, bool reduce = true);
  // The loss alone, with no backward pass. Modules run as they do after Eval, so without dropout.
  DTensor Evaluate(std::span<const Microbatch> microbatches);
  // Each microbatch's outputs, with no backward pass. They are empty outside the last stage.
  std::vector<Values> Forward(std::span<const Microbatch> microbatches);

  // This is for serving, where new inputs depend on earlier outputs and the pipeline should never
  // run empty. Every stage works on the microbatch that has reached it, all at the same time, and
  // hands it on. The first stage works on `entering`, which must be null on all ranks or on none.
  // If a microbatch leaves the last stage, it returns its outputs as Forward does. It follows no
  // schedule, and does not set the random position.
  std::optional<Values> Advance(const Microbatch* entering);

  // Gives every rank the last stage's `values`, whole, on the mesh of the rank's first stage. What
  // the other ranks pass is ignored. For small things, such as sampled tokens.
  Values Broadcast(const Values& values);

  // Every stage's shapes for these inputs, on every rank. It runs the stages on specs alone, so
  // neither inputs nor parameters need data, and no value can be read.
  std::vector<StageShapes> InferShapes(const Values& inputs, const StageInputs& stage_inputs = {});

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace weft
