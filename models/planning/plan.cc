#include "weft/models/planning/plan.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "weft/comm/dry_run.h"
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

// Those of the products, with each query attending to the keys up to its own that its window has.
double ModelFlops(const ModelJob& job, const std::vector<PlacedParameter>& tensors) {
  const ModelConfig& config = job.config;
  double block_weights = 0;
  for (const auto& [name, spec] : tensors) {
    if (!name.starts_with("blocks.") || spec.ndim() < 2 || name.ends_with(".bias")) continue;
    const bool stacked = !name.ends_with(".weight");  // A token meets only some of the experts.
    const Shape met = stacked ? spec.shape().With(0, config.experts.value().top_k) : spec.shape();
    block_weights += static_cast<double>(met.product());
  }
  const auto positions =
      static_cast<double>(job.options.sequence + (job.inference ? job.new_tokens - 1 : 0));
  const double predictions = job.inference ? static_cast<double>(job.new_tokens) : positions;
  double pairs = 0;
  for (int64_t block = 0; block < config.blocks; ++block) {
    const auto window = static_cast<double>(config.WindowOf(block));
    const double keys = window > 0 ? std::min(window, positions) : positions;
    pairs += keys * (keys + 1) / 2 + (positions - keys) * keys;
  }
  const double forward = 2 * block_weights * positions +
                         4 * static_cast<double>(config.heads * config.head_dim) * pairs +
                         2 * static_cast<double>(config.vocabulary * config.width) * predictions;
  return (job.inference ? 1 : 3) * forward * static_cast<double>(job.options.batch);
}

}  // namespace

const RankSummary& JobPlan::Fullest() const {
  return *std::ranges::max_element(ranks, {}, [](const RankSummary& r) { return r.memory.peak; });
}

const RankSummary& JobPlan::Busiest() const {
  return *std::ranges::max_element(ranks, {}, &RankSummary::compute_seconds);
}

std::vector<TrafficTotal> JobPlan::Traffic() const {
  std::map<std::pair<std::string, std::string>, TrafficTotal> most;
  for (const RankSummary& rank : ranks) {
    for (const TrafficTotal& total : rank.traffic) {
      const auto [entry, is_new] = most.try_emplace({total.axes, total.collective}, total);
      if (total.bytes > entry->second.bytes) entry->second = total;
    }
  }
  std::vector<TrafficTotal> totals;
  totals.reserve(most.size());
  for (auto& [key, total] : most) totals.push_back(std::move(total));
  return totals;
}

double JobPlan::Bubble() const {
  double idle = 0;
  for (const RankSummary& rank : ranks) idle += rank.idle_seconds;
  return idle / static_cast<double>(ranks.size()) / step_seconds;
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

JobPlan MakePlan(const ModelJob& job, const Cluster& cluster,
                 const std::function<void(const Trace&, const Forecast&)>& inspect) {
  CheckJob(job);
  const double peak_flops = cluster.PeakFlops(job.options.dtype) * job.mesh.size();
  JobPlan plan = {.job = job};
  const DryRunOptions options = {.ranks = std::ranges::max(job.mesh.ranks()) + 1,
                                 .traced = BusiestRankOfEachStage(job)};
  std::vector<StepBytes> bytes(options.traced.size());
  const Trace trace = DryRun(options, [&](World& world) {
    JobParameters parameters = RunJob(world, job);
    const size_t index = std::ranges::find(options.traced, world.rank()) - options.traced.begin();
    bytes[index] = parameters.bytes;
    if (index == 0) plan.tensors = std::move(parameters.placed);
  });
  Forecast forecast = Predict(trace, cluster, kStepSpan);
  if (inspect) inspect(trace, forecast);
  PhaseWeights weights;
  if (job.inference) {
    const GenerationSample sample(job);
    sample.Stretch(trace, forecast);
    weights = [sample](std::string_view phase) { return sample.WeightOf(phase); };
  }

  for (size_t i = 0; i < trace.ranks.size(); ++i) {
    plan.ranks.push_back(
        Summarize(trace.ranks[i], forecast.ranks[i], forecast.seconds, bytes[i], weights));
  }
  for (const auto& [name, spec] : plan.tensors) plan.parameters += spec.shape().product();
  plan.idle_splits = FindIdleSplits(job, plan.tensors);
  plan.fits = plan.Fullest().memory.peak <= cluster.memory_bytes;
  plan.step_seconds = forecast.seconds;
  plan.utilisation = ModelFlops(job, plan.tensors) / (peak_flops * forecast.seconds);
  return plan;
}

}  // namespace weft::internal
