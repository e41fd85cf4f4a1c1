#include "weft/models/planning/plan.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "weft/comm/dry_run.h"
#include "weft/models/model_flops.h"
#include "weft/models/planning/generation_sample.h"

namespace weft::internal {
namespace {

// The first rank of a stage has the largest shards. But under a sliding window the first positions
// have the least work, and no member of cp has more than the middle one.
std::vector<int> BusiestRankOfEachStage(const ModelJob& job) {
  const auto along = [&](AxisRole role, int rank) {
    const std::optional<int> axis = job.mesh.FindAxis(format_as(role));
    return axis ? job.mesh.RanksAlong({&*axis, 1}, rank) : std::vector{rank};
  };
  const std::vector<int> members = along(AxisRole::kContext, job.mesh.ranks()[0]);
  bool slides = false;
  for (int64_t block = 0; block < job.config.blocks; ++block) {
    const int64_t window = job.config.WindowOf(block);
    slides |= !job.inference && window > 0 && window < job.options.sequence;
  }
  return along(AxisRole::kPipeline, members[slides ? members.size() / 2 : 0]);
}

double ModelFlops(const ModelJob& job) {
  const auto positions =
      static_cast<double>(job.options.sequence + (job.inference ? job.new_tokens - 1 : 0));
  const double predictions = job.inference ? static_cast<double>(job.new_tokens) : positions;
  return (job.inference ? 1 : 3) * ForwardFlops(job.config, positions, predictions) *
         static_cast<double>(job.options.batch);
}

// Adds what a job knows of a rank's memory and traffic, and a trace does not.
void NameParts(const StepBytes& bytes, RankSummary& rank) {
  MemoryUse& memory = rank.memory;
  memory.detailed = true;
  memory.weights = bytes.weights;
  memory.optimizer = bytes.optimizer;
  const int64_t rest = memory.peak - memory.weights - memory.optimizer;
  memory.gradients = std::min(bytes.gradients, rest);
  memory.activations = rest - memory.gradients;
  for (TrafficTotal& total : rank.traffic) {
    if (total.axes.empty()) total.axes = format_as(AxisRole::kPipeline);
  }
}

}  // namespace

RunSummary::Range JobPlan::UtilisationRange() const {
  const auto [low, high] = RangeOf(utilisation);
  return {low, std::min(high, std::max(utilisation, 1.0))};
}

double JobPlan::PromptSeconds() const {
  double seconds = 0;
  for (const RankSummary& rank : ranks) {
    for (const Phase& phase : rank.phases) {
      if (phase.name != GenerationSample::kTokenSpan) seconds = std::max(seconds, phase.end);
    }
  }
  return seconds;
}

double JobPlan::SecondsPerToken() const {
  if (!job.inference || job.new_tokens < 2) return 0;
  return (step_seconds - PromptSeconds()) / static_cast<double>(job.new_tokens - 1);
}

JobPlan MakePlan(const ModelJob& job, Cluster cluster,
                 const std::function<void(const Trace&, const Forecast&)>& inspect) {
  CheckJob(job);
  const double peak_flops = cluster.PeakFlops(job.options.dtype) * job.mesh.size();
  if (job.inference) cluster.host_seconds = 0;  // A decoding step is one CUDA graph.
  const DryRunOptions options = {.ranks = std::ranges::max(job.mesh.ranks()) + 1,
                                 .traced = BusiestRankOfEachStage(job),
                                 .exact = job.exact};
  std::vector<StepBytes> bytes(options.traced.size());
  std::vector<PlacedParameter> tensors;
  const Trace trace = DryRun(options, [&](World& world) {
    JobParameters parameters = RunJob(world, job);
    const size_t index = std::ranges::find(options.traced, world.rank()) - options.traced.begin();
    bytes[index] = parameters.bytes;
    if (index == 0) tensors = std::move(parameters.placed);
  });
  Forecast forecast = Predict(trace, cluster, kStepSpan);
  if (inspect) inspect(trace, forecast);
  PhaseWeights weights;
  if (job.inference) {
    const GenerationSample sample(job);
    sample.Stretch(trace, forecast);
    weights = [sample](std::string_view phase) { return sample.WeightOf(phase); };
  }

  JobPlan plan = {RunSummary::Of(trace, forecast, cluster, kStepSpan, weights), job,
                  std::move(tensors)};
  if (job.inference) plan.MarkUncalibrated();
  for (size_t i = 0; i < plan.ranks.size(); ++i) NameParts(bytes[i], plan.ranks[i]);
  for (const auto& [name, spec] : plan.tensors) plan.parameters += spec.shape().product();
  plan.idle_splits = FindIdleSplits(job, plan.tensors);
  plan.utilisation = ModelFlops(job) / (peak_flops * forecast.seconds);
  return plan;
}

}  // namespace weft::internal
