#include "weft/models/planning/replay.h"

#include <absl/log/absl_check.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "weft/comm/communicator.h"
#include "weft/models/language_model.h"
#include "weft/models/planning/job_changes.h"
#include "weft/pipeline/balance.h"
#include "weft/pipeline/schedule/simulator.h"

namespace weft::internal {
namespace {

// The middle one of three microbatches is the usual kind: it adds to gradients and reduces none.
constexpr int kSampleMicrobatches = 3;
// These many actions of a schedule take as long to simulate as a block pass takes to trace.
constexpr double kActionsPerPass = 1000;

// Returns a model that has only these blocks of `whole`.
ModelConfig WithBlocks(const ModelConfig& whole, const std::vector<int64_t>& blocks) {
  ModelConfig config = whole;
  config.blocks = std::ssize(blocks);
  config.windows.clear();
  if (config.experts) config.experts->dense.clear();
  for (const int64_t block : blocks) {
    config.windows.push_back(whole.WindowOf(block));
    if (config.experts) config.experts->dense.push_back(!whole.HasExperts(block));
  }
  return config;
}

const Phase& PhaseNamed(const JobPlan& plan, std::string_view name) {
  const Phase* found = nullptr;
  for (const RankSummary& rank : plan.ranks) {
    const auto phase = std::ranges::find(rank.phases, name, &Phase::name);
    if (phase != rank.phases.end()) found = &*phase;
  }
  ABSL_CHECK(found != nullptr) << name;
  return *found;
}

double HopSeconds(const ModelJob& job, const Cluster& cluster) {
  const TrainerOptions& options = job.options;
  const int64_t bytes = job.LocalTokens() * job.config.width * SizeOf(options.dtype) /
                        (options.sequence_parallel ? job.SizeOf(AxisRole::kTensor) : 1);
  const std::array ends = {0, job.mesh.size() - 1};
  return CollectiveSeconds(cluster, format_as(CollectiveKind::kExchange), SpreadOf(cluster, ends),
                           bytes);
}

// Of activations and gradients. A stage's gradients appear in its first backward pass.
double MostHeld(std::span<const Action> row, const std::vector<LayerCost>& stages) {
  double held = 0, most = 0;
  for (const Action& action : row) {
    const LayerCost& stage = stages[action.stage];
    const double gradients = action.microbatch == 0 ? stage.gradients : 0;
    if (action.pass == Pass::kForward) held += stage.kept;
    if (action.pass == Pass::kBackward) held += gradients - stage.kept;
    if (action.pass == Pass::kInputGrad) held += stage.put_off;
    if (action.pass == Pass::kWeightGrad) held += gradients - stage.kept - stage.put_off;
    most = std::max(most, held);
  }
  return most;
}

}  // namespace

LayerCost& LayerCost::Add(const LayerCost& other, double times) {
  for (const auto field :
       {&LayerCost::forward, &LayerCost::backward, &LayerCost::weight_pass, &LayerCost::put_off,
        &LayerCost::once, &LayerCost::state, &LayerCost::gradients, &LayerCost::kept}) {
    this->*field += times * other.*field;
  }
  return *this;
}

Replayer::Replayer(const ModelConfig& config, const Cluster& cluster) : cluster_(cluster) {
  std::map<std::pair<int64_t, bool>, size_t> kinds;
  for (int64_t block = 0; block < config.blocks; ++block) {
    const auto [kind, is_new] =
        kinds.try_emplace({config.WindowOf(block), config.HasExperts(block)}, kinds.size());
    if (is_new) first_of_kind_.push_back(block);
    kind_of_block_.push_back(kind->second);
  }
  const LanguageModel outline(config);
  const ParallelRecipe recipe = outline.Recipe();
  for (const auto& layer : outline.children()) balance_costs_.push_back(recipe.cost(*layer));
}

// Runs these blocks dry, with microbatches of the job's size, on its first `pp` stage meshes.
JobPlan Replayer::TraceSample(ModelJob job, const std::vector<int64_t>& blocks, int pp) {
  job.config = WithBlocks(job.config, blocks);
  job.options.batch = kSampleMicrobatches * job.MicrobatchRows(job.options.batch).front();
  job.options.microbatches = kSampleMicrobatches;
  job.options.schedule = ScheduleKind::kZeroBubbleV;
  job.options.stages_per_rank = 0;
  if (job.pipelined()) {
    job.config.tied_head = false;  // Stages hold a copy each.
    const std::string name(format_as(AxisRole::kPipeline));
    std::vector<MeshAxis> axes = {{name, pp}};
    std::vector<int> ranks;
    for (int stage = 0; stage < pp; ++stage) {
      const DeviceMesh mesh = job.mesh.Select(name, stage);
      if (stage == 0) axes.insert(axes.end(), mesh.axes().begin(), mesh.axes().end());
      ranks.insert(ranks.end(), mesh.ranks().begin(), mesh.ranks().end());
    }
    job.mesh = DeviceMesh(axes, ranks);
  }
  work_ += job.TracingWork();
  return MakePlan(job, cluster_);
}

Replayer::Sample Replayer::TraceBlocks(const ModelJob& job, const std::vector<int64_t>& blocks) {
  const JobPlan plan = TraceSample(job, blocks, 1);
  const RankSummary& rank = plan.ranks[0];
  const Phase &forward = PhaseNamed(plan, "0F1"), &backward = PhaseNamed(plan, "0B1");
  LayerCost whole = {.forward = forward.end - forward.start,
                     .backward = backward.end - backward.start,
                     .state = static_cast<double>(rank.memory.weights + rank.memory.optimizer),
                     .gradients = static_cast<double>(rank.memory.gradients),
                     .kept = static_cast<double>(forward.bytes_after - forward.bytes_before)};
  whole.once = plan.step_seconds - kSampleMicrobatches * (whole.forward + whole.backward);
  double embedding = 0, ends = 0;
  for (const auto& [name, spec] : plan.tensors) {
    const auto elements = static_cast<double>(spec.shape().product());
    if (name.starts_with("embedding.")) embedding += elements;
    if (!name.starts_with("blocks.")) ends += elements;
  }
  const int64_t working = std::max(forward.peak_bytes, backward.peak_bytes) - forward.bytes_after;
  return {whole, embedding / ends, static_cast<double>(working), rank.communicators};
}

// Adds what only a pipeline needs. ZBV on two ranks makes a stage of each of the four layers.
void Replayer::TraceAsStages(const ModelJob& job, Layers& layers) {
  for (size_t kind = 0; kind < first_of_kind_.size(); ++kind) {
    const JobPlan plan = TraceSample(job, {first_of_kind_[kind], first_of_kind_[kind]}, 2);
    for (const auto& [stage, layer] : {std::pair(1, &layers.blocks[kind]), {3, &layers.head}}) {
      const Phase& inputs = PhaseNamed(plan, fmt::format("{}I1", stage));
      const Phase& weights = PhaseNamed(plan, fmt::format("{}W1", stage));
      layer->weight_pass = std::min(weights.end - weights.start, layer->backward);
      layer->put_off = static_cast<double>(inputs.bytes_after - inputs.bytes_before);
    }
    const Phase &forward = PhaseNamed(plan, "1F1"), &inputs = PhaseNamed(plan, "1I1");
    const int64_t working =
        std::max(forward.peak_bytes - forward.bytes_after, inputs.peak_bytes - inputs.bytes_before);
    layers.block_working_bytes = std::max(layers.block_working_bytes, static_cast<double>(working));
  }
}

// A kind of block costs what it adds to a model of one block.
const Replayer::Layers& Replayer::LayersOf(const ModelJob& job) {
  Job unscheduled = job;
  unscheduled.options.schedule = ScheduleKind::kOneForwardOneBackward;
  unscheduled.options.stages_per_rank = 0;
  const std::string key = FlagsOf(unscheduled);
  if (const auto found = traced_.find(key); found != traced_.end()) return found->second;

  const Sample one = TraceBlocks(job, {0});
  Layers layers = {.head = one.whole};
  for (const int64_t block : first_of_kind_) {
    Sample two = TraceBlocks(job, {0, block});
    layers.blocks.push_back(two.whole.Add(one.whole, -1));
    layers.working_bytes = std::max(layers.working_bytes, two.working_bytes);
    layers.communicators = std::max(layers.communicators, two.communicators);
  }
  layers.head.Add(layers.blocks[0], -1);
  // The embedding only looks rows up, so the passes of the two ends count as the head's.
  const LayerCost per_step = {
      .once = layers.head.once, .state = layers.head.state, .gradients = layers.head.gradients};
  layers.embedding.Add(per_step, one.embedding_share);
  layers.head.Add(layers.embedding, -1);
  if (job.pipelined()) TraceAsStages(job, layers);
  return traced_[key] = std::move(layers);
}

std::vector<LayerCost> Replayer::StageCosts(const Layers& layers, int stages) {
  std::vector<int>& cuts = cuts_[stages];
  if (cuts.empty()) cuts = BalancedCuts(balance_costs_, stages);
  std::vector<LayerCost> costs(stages);
  costs.front().Add(layers.embedding, 1);
  costs.back().Add(layers.head, 1);
  for (int block = 0; block < std::ssize(kind_of_block_); ++block) {
    const auto stage = std::ranges::upper_bound(cuts, block + 1) - cuts.begin() - 1;
    costs[stage].Add(layers.blocks[kind_of_block_[block]], 1);
  }
  return costs;
}

Estimate Replayer::Replay(const ModelJob& job) {
  const Layers& layers = LayersOf(job);
  const Schedule schedule = MakeSchedule(job.Schedule(), job.SizeOf(AxisRole::kPipeline),
                                         static_cast<int>(job.Microbatches()),
                                         job.pipelined() ? job.options.stages_per_rank : 0);
  work_ += static_cast<double>(schedule.turns().size()) / kActionsPerPass;
  const std::vector<LayerCost> stages = StageCosts(layers, schedule.stages());
  const auto action_seconds = [&](const Action& action) {
    const LayerCost& stage = stages[action.stage];
    if (action.pass == Pass::kForward) return std::max(0.0, stage.forward);
    if (action.pass == Pass::kWeightGrad) return std::max(0.0, stage.weight_pass);
    return std::max(0.0,
                    stage.backward - (action.pass == Pass::kInputGrad ? stage.weight_pass : 0));
  };
  const double hop = HopSeconds(job, cluster_);
  const Timeline timeline = Simulate(schedule, {action_seconds, [hop](const Hop&) { return hop; }});

  std::vector<LayerCost> ranks(schedule.ranks());
  for (int stage = 0; stage < schedule.stages(); ++stage) {
    ranks[schedule.RankOf(stage)].Add(stages[stage], 1);
  }
  // A pipeline adds two groups: that of its hops, and that of the gradients' norm.
  const int communicators = layers.communicators + (job.pipelined() ? 2 : 0);
  Estimate estimate;
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    const LayerCost& own = ranks[rank];
    const double held = MostHeld(schedule.row(rank), stages);
    const bool has_head = rank == schedule.RankOf(schedule.stages() - 1);
    const double working = has_head ? layers.working_bytes : layers.block_working_bytes;
    const int64_t needed = NeededBytes(cluster_, own.state + held + working, communicators);
    estimate.needed_bytes = std::max(estimate.needed_bytes, static_cast<double>(needed));
    estimate.seconds = std::max(estimate.seconds, timeline.rows[rank].back().end + own.once);
  }
  return estimate;
}

}  // namespace weft::internal
