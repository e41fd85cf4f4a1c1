#include "weft/models/planning/replay.h"

#include <algorithm>
#include <array>
#include <vector>

#include "weft/comm/communicator.h"
#include "weft/models/planning/plan.h"
#include "weft/pipeline/schedule/simulator.h"
#include "weft/trace/event_costs.h"

namespace weft::internal {
namespace {

struct BlockSample {
  LayerCost whole;
  double working_bytes;
};

// The middle one of three microbatches is the usual kind: it adds to gradients and reduces none.
BlockSample TraceModel(ModelJob job, int64_t blocks, const Cluster& cluster) {
  constexpr int kMicrobatches = 3;
  job.options.batch = kMicrobatches * ((job.options.batch - 1) / job.Microbatches() + 1);
  job.options.microbatches = kMicrobatches;
  job.config.blocks = blocks;
  if (job.pipelined()) job.mesh = job.mesh.Select(format_as(AxisRole::kPipeline), 0);
  const JobPlan plan = MakePlan(job, cluster);
  const RankSummary& rank = plan.ranks[0];
  const Phase& forward = *std::ranges::find(rank.phases, "0F1", &Phase::name);
  const Phase& backward = *std::ranges::find(rank.phases, "0B1", &Phase::name);
  LayerCost whole = {.forward = forward.end - forward.start,
                     .backward = backward.end - backward.start,
                     .state = static_cast<double>(rank.memory.weights + rank.memory.optimizer),
                     .gradients = static_cast<double>(rank.memory.gradients),
                     .kept = static_cast<double>(forward.bytes_after - forward.bytes_before)};
  whole.once = plan.step_seconds - kMicrobatches * (whole.forward + whole.backward);
  return {whole, static_cast<double>(std::max(forward.peak_bytes, backward.peak_bytes) -
                                     forward.bytes_after)};
}

std::vector<LayerCost> StageCosts(const LayerCosts& layers, std::span<const int> cuts) {
  std::vector<LayerCost> stages(cuts.size() - 1);
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    const int first = stage == 0 ? 1 : 0, last = stage + 1 == stages.size() ? 1 : 0;
    stages[stage]
        .Add(layers.embedding, first)
        .Add(layers.block, cuts[stage + 1] - cuts[stage] - first - last)
        .Add(layers.head, last);
  }
  return stages;
}

double HopSeconds(const ModelJob& job, const Cluster& cluster) {
  const TrainerOptions& options = job.options;
  const int64_t bytes = job.LocalTokens() * job.config.width * SizeOf(options.dtype) /
                        (options.sequence_parallel ? job.SizeOf(AxisRole::kTensor) : 1);
  const std::array ends = {0, job.mesh.size() - 1};
  return CollectiveSeconds(cluster, format_as(CollectiveKind::kExchange), SpreadOf(cluster, ends),
                           bytes);
}

double MostKept(std::span<const Action> row, const std::vector<LayerCost>& stages) {
  double kept = 0, most = 0;
  for (const Action& action : row) {
    if (action.pass == Pass::kInputGrad) continue;
    kept += (action.pass == Pass::kForward ? 1 : -1) * stages[action.stage].kept;
    most = std::max(most, kept);
  }
  return most;
}

}  // namespace

LayerCost& LayerCost::Add(const LayerCost& other, double times) {
  for (const auto field : {&LayerCost::forward, &LayerCost::backward, &LayerCost::once,
                           &LayerCost::state, &LayerCost::gradients, &LayerCost::kept}) {
    this->*field += times * other.*field;
  }
  return *this;
}

LayerCosts TraceLayers(const ModelJob& job, const Cluster& cluster) {
  ModelJob untied = job;  // Stages hold a copy each.
  untied.config.tied_head &= !job.pipelined();
  const BlockSample one = TraceModel(untied, 1, cluster), two = TraceModel(untied, 2, cluster);
  LayerCosts layers = {.block = two.whole, .head = one.whole, .working_bytes = two.working_bytes};
  layers.block.Add(one.whole, -1);
  layers.head.Add(layers.block, -1);
  // The two ends have about equal weights, but nearly all the work is the head's.
  layers.embedding = {.once = layers.head.once / 2,
                      .state = layers.head.state / 2,
                      .gradients = layers.head.gradients / 2};
  layers.head.Add(layers.embedding, -1);
  return layers;
}

Estimate Replay(const ModelJob& job, const Cluster& cluster, const LayerCosts& layers,
                std::span<const int> cuts) {
  const std::vector<LayerCost> stages = StageCosts(layers, cuts);
  const Schedule schedule =
      MakeSchedule(job.options.schedule, job.SizeOf(AxisRole::kPipeline),
                   static_cast<int>(job.Microbatches()), job.options.stages_per_rank);
  const auto action_seconds = [&](const Action& action) {
    const LayerCost& stage = stages[action.stage];
    const double share = action.pass == Pass::kBackward ? 1 : 0.5;
    return std::max(0.0, action.pass == Pass::kForward ? stage.forward : share * stage.backward);
  };
  const double hop = HopSeconds(job, cluster);
  const Timeline timeline = Simulate(schedule, {action_seconds, [hop](const Hop&) { return hop; }});

  std::vector<LayerCost> ranks(schedule.ranks());
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    ranks[schedule.RankOf(stage)].Add(stages[stage], 1);
  }
  Estimate estimate;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    const LayerCost& own = ranks[rank];
    const double kept = MostKept(schedule.row(rank), stages);
    // A lone microbatch's gradients appear as its activations go.
    const double both =
        schedule.microbatches() == 1 ? std::max(kept, own.gradients) : kept + own.gradients;
    estimate.peak_bytes = std::max(estimate.peak_bytes, own.state + both + layers.working_bytes);
    estimate.seconds = std::max(estimate.seconds, timeline.rows[rank].back().end + own.once);
  }
  return estimate;
}

}  // namespace weft::internal
