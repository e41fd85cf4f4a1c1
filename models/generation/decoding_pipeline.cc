#include "weft/models/generation/decoding_pipeline.h"

#include <algorithm>
#include <set>

#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/dtensor/nn/parameter_state.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/cuda/graphs.h"

namespace weft::internal {
namespace {

// A graph keeps all that its step allocates, which would be the whole stage if a wrapper gathers or
// casts the parameters for each call. Nor can it hold experts, whose sizes are read from the GPU.
bool SuitsGraph(nn::Module& stage) {
  return stage.device() == DeviceKind::kCuda && nn::MixtureOfExperts::FindAll(stage).empty() &&
         std::ranges::all_of(stage.Parameters(), [](const nn::Parameter* parameter) {
           const ParameterState& state = ParameterState::Of(*parameter);
           return state.layouts.IsCompute(state.value.spec());
         });
}

Job ServingOn(const nn::Module& stage) { return {.mesh = stage.mesh(), .inference = true}; }

// Experts are passed over, since tokens travel to them.
bool ComputesWhole(nn::Module& stage, const MeshAxis& axis) {
  std::set<const nn::Parameter*> routed;
  for (nn::MixtureOfExperts* layer : nn::MixtureOfExperts::FindAll(stage)) {
    if (layer->down().spec().placement(stage.mesh().Axis(axis.name)).dim() > 0) continue;
    routed.insert({&layer->gate(), &layer->up(), &layer->down()});
  }
  return std::ranges::all_of(stage.Parameters(), [&](const nn::Parameter* parameter) {
    if (routed.contains(parameter)) return true;
    const Spec spec = ParameterState::Of(*parameter).layouts.Compute(parameter->spec());
    return spec.placement(spec.mesh().Axis(axis.name)).is_replicate();
  });
}

// Writes to the memory of `fixed`, which a graph may know.
void Overwrite(DTensor& fixed, const DTensor& value) {
  if (!fixed.defined()) fixed = Full(value.world(), value.spec(), 0);
  fixed.local().device().Run(kernels::Copy{value.local(), fixed.local()});
}

}  // namespace

Spec RowsSpec(const nn::Module& stage, const Shape& shape, DType dtype, bool split_rows) {
  const DeviceMesh& mesh = stage.mesh();
  Placements placements(mesh.ndim(), Replicate());
  for (const MeshAxis& axis : ServingOn(stage).RowAxes()) {
    if (split_rows) placements[mesh.Axis(axis.name)] = Shard(0);
  }
  return {mesh, shape, std::move(placements), dtype, stage.device()};
}

int64_t DecodingPipeline::RowShards(const Pipe& pipe) {
  const Job first = ServingOn(pipe.stage(0));
  for (const auto& stage : pipe.stages()) {
    const std::vector<MeshAxis> axes = ServingOn(*stage).RowAxes();
    const auto suits = [&](const MeshAxis& axis) { return ComputesWhole(*stage, axis); };
    if (axes != first.RowAxes() || !std::ranges::all_of(axes, suits)) return 1;
  }
  return first.RowRanks();
}

int64_t DecodingPipeline::PipelineRanks(const Pipe& pipe) {
  std::set<int> first_ranks;
  for (const auto& stage : pipe.stages()) first_ranks.insert(stage->mesh().ranks()[0]);
  return std::ssize(first_ranks);
}

DecodingPipeline::DecodingPipeline(World& world, const Pipe& pipe, Options options)
    : world_(world),
      pipe_(pipe),
      options_(std::move(options)),
      passes_(pipe.size()),
      pipeline_(world, MakeStages(), {.schedule = ScheduleKind::kForwardOnly}) {}

std::vector<Stage> DecodingPipeline::MakeStages() {
  std::vector<Stage> stages;
  for (int stage = 0; stage < pipe_.size(); ++stage) {
    const auto forward = [this, stage](const Values& inputs) -> Values {
      return Forward(stage, inputs.tensor());
    };
    stages.push_back({pipe_.stage(stage).mesh(), forward, pipe_.stage(stage).device()});
  }
  return stages;
}

Spec DecodingPipeline::IdsSpec(int stage, const Shape& shape) const {
  return RowsSpec(pipe_.stage(stage), shape, DType::kI64, options_.split_rows);
}

std::optional<DecodingPipeline::Result> DecodingPipeline::Advance(
    std::optional<ModelPass> entering) {
  std::optional<Microbatch> microbatch;
  if (entering) {
    const ModelPass& pass = passes_[0].emplace(Result{*std::move(entering)}).pass;
    const Shape shape = pass.places.shape();
    const auto token_at = [&](int64_t row, int64_t column) -> int64_t {
      const int64_t padding = shape[1] - std::ssize(pass.tokens[row]);
      return column < padding ? 0 : pass.tokens[row][column - padding];
    };
    microbatch = {.inputs = Tabulated(world_, IdsSpec(0, shape), token_at)};
  }
  const std::optional<Values> outputs = pipeline_.Advance(microbatch ? &*microbatch : nullptr);
  std::optional<Result> leaving = std::move(passes_.back());
  passes_.pop_back();
  passes_.emplace_front();
  if (leaving && outputs && !outputs->empty()) leaving->output = outputs->tensor();
  return leaving;
}

DTensor DecodingPipeline::Forward(int stage, const DTensor& input) {
  const ModelPass& pass = passes_[stage].value().pass;
  const Spec ids = IdsSpec(stage, pass.places.shape());
  DecoderArguments arguments = pass.places.Arguments(world_, ids);
  arguments.last_only = pass.group || !options_.whole_prompts;
  if (!pass.group) return RunLayers(stage, input, arguments);

  Step& step = steps_[{stage, *pass.group}];
  Overwrite(step.input, input);
  if (!arguments.positions.defined()) arguments.positions = pass.places.Positions(world_, ids);
  Overwrite(step.arguments.positions, arguments.positions);
  arguments.positions = step.arguments.positions;
  step.arguments = std::move(arguments);
  if (!step.run) {
    step.run = [this, stage, &step] { step.output = RunLayers(stage, step.input, step.arguments); };
    if (SuitsGraph(pipe_.stage(stage))) {
      step.run = Replaying(world_.device(DeviceKind::kCuda), std::move(step.run));
    }
  }
  step.run();
  return step.output;
}

DTensor DecodingPipeline::RunLayers(int stage, const DTensor& input,
                                    const DecoderArguments& arguments) const {
  const DTensor output = pipe_.stage(stage)(input, nn::Arguments(arguments));
  return stage + 1 == pipe_.size() && arguments.last_only ? options_.finish(output) : output;
}

}  // namespace weft::internal
