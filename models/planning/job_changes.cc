#include "weft/models/planning/job_changes.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace weft::internal {
namespace {

int MicrobatchesOfRows(const ModelJob& job, int64_t local_rows) {
  const int64_t count = (job.options.batch - 1) / (local_rows * job.RowRanks()) + 1;
  return static_cast<int>(std::min(count, kMaxBlockPasses + 1));
}

Jobs WithRowsAtOnce(ModelJob job, int64_t local_rows) {
  const int count = MicrobatchesOfRows(job, local_rows);
  if (job.exact || count == job.Microbatches()) return {};
  job.options.microbatches = count;
  return {job};
}

}  // namespace

std::vector<std::string> ChoicesOf(Job job, int other_commands) {
  const int commands =
      other_commands | (job.inference ? JobField::kPlanInference : JobField::kPlanTraining);
  job.options.microbatches = job.exact ? 0 : static_cast<int>(job.Microbatches());
  std::vector<std::string> choices;
  for (const JobField& field : JobFields(job)) {
    if ((field.commands & commands) != commands) continue;
    const std::string value = FormatField(field);
    if (value == "0" || value == "false" || value == field.unprinted) continue;
    if (field.resume == JobField::Resume::kWithSamePipeline && !job.pipelined()) continue;
    choices.push_back(fmt::format("{}{}", field.name, value == "true" ? "" : " " + value));
  }
  return choices;
}

std::string FlagsOf(const Job& job) {
  return fmt::format("--{}", fmt::join(ChoicesOf(job), " --"));
}

MeshSizes MeshSizes::Of(const Job& job) {
  using enum AxisRole;
  return {job.SizeOf(kPipeline), job.SizeOf(kData),    job.SizeOf(kFullySharded),
          job.SizeOf(kExpert),   job.SizeOf(kContext), job.SizeOf(kTensor)};
}

int& MeshSizes::operator[](AxisRole role) {
  int* const sizes[] = {&pp, &dp, &fsdp, &ep, &cp, &tp};
  return *sizes[static_cast<int>(role)];
}

DeviceMesh MeshSizes::Mesh() const {
  using enum AxisRole;
  std::vector<MeshAxis> axes;
  MeshSizes sizes = *this;
  for (const AxisRole role : {kPipeline, kData, kFullySharded, kExpert, kContext, kTensor}) {
    // Even at size 1, fsdp makes ep and cp shard the parameters.
    if (sizes[role] > 1 || (role == kFullySharded && ep * cp > 1)) {
      axes.push_back({std::string(format_as(role)), sizes[role]});
    }
  }
  return axes.empty() ? MeshOfRoles({}) : DeviceMesh(axes);
}

ModelJob OnMesh(ModelJob job, const MeshSizes& sizes) {
  const int64_t rows = job.LocalRows();
  job.mesh = sizes.Mesh();
  TrainerOptions& options = job.options;
  options.microbatches = MicrobatchesOfRows(job, rows);
  if (job.ShardAxes().empty()) {
    options.shard = ShardLevel::kParameters;
    options.keep_gathered = false;
  }
  if (!job.pipelined()) {
    options.schedule = ScheduleKind::kOneForwardOneBackward;
    options.stages_per_rank = 0;
  }
  return job;
}

Jobs MoveRanks(const ModelJob& job, AxisRole from, AxisRole to) {
  using enum AxisRole;
  std::vector<int> factors;
  int rest = job.SizeOf(from);
  for (int prime = 2; rest > 1; ++prime) {
    if (rest % prime == 0) factors.push_back(prime);
    while (rest % prime == 0) rest /= prime;
  }
  const auto is_data = [](AxisRole role) { return role == kData || role == kFullySharded; };
  if (is_data(from) && is_data(to) && !factors.empty() && factors.back() != job.SizeOf(from)) {
    factors.push_back(job.SizeOf(from));
  }
  Jobs jobs;
  for (const int factor : factors) {
    MeshSizes sizes = MeshSizes::Of(job);
    sizes[from] /= factor;
    sizes[to] *= factor;
    // No rank is to be left without a head, an expert or a position.
    const int64_t experts = job.config.experts ? job.config.experts->count : 1;
    if (from == to || (to == kTensor && sizes.tp > job.config.kv_heads) ||
        (to == kExpert && sizes.ep > experts) ||
        (to == kContext && sizes.cp > job.options.sequence)) {
      continue;
    }
    jobs.push_back(OnMesh(job, sizes));
  }
  return jobs;
}

Jobs FewerRowsAtOnce(const ModelJob& job) { return WithRowsAtOnce(job, (job.LocalRows() + 1) / 2); }

Jobs OtherMicrobatches(const ModelJob& job) {
  Jobs jobs = FewerRowsAtOnce(job);
  for (ModelJob& more : WithRowsAtOnce(job, 2 * job.LocalRows())) jobs.push_back(std::move(more));
  return jobs;
}

Jobs OtherSchedules(const ModelJob& job) {
  using enum ScheduleKind;
  Jobs jobs;
  const auto add = [&](ScheduleKind kind, int stages_per_rank) {
    TrainerOptions& options = jobs.emplace_back(job).options;
    options.schedule = kind;
    options.stages_per_rank = stages_per_rank == DefaultStagesPerRank(kind) ? 0 : stages_per_rank;
  };
  if (!job.pipelined()) return jobs;
  // GPipe takes 1F1B's time and more memory.
  add(kOneForwardOneBackward, 1);
  const auto most = static_cast<int>((job.config.blocks + 2) / job.SizeOf(AxisRole::kPipeline));
  if (most >= 2) add(kZeroBubbleV, 2);
  // The counts double, and end with the one that leaves a single layer in most stages.
  for (int stages = 2; stages <= most;
       stages = stages < most ? std::min(2 * stages, most) : most + 1) {
    add(kInterleaved, stages);
    add(kInterleavedZeroBubble, stages);
  }
  return jobs;
}

Jobs OtherShardLevels(const ModelJob& job) {
  using enum ShardLevel;
  Jobs jobs;
  if (job.ShardAxes().empty()) return jobs;
  for (const ShardLevel level : {kOptimizer, kGradients, kParameters}) {
    if (level == job.options.shard && !job.options.keep_gathered) continue;
    TrainerOptions& options = jobs.emplace_back(job).options;
    options.shard = level;
    options.keep_gathered = false;
  }
  return jobs;
}

Jobs OtherRecomputation(const ModelJob& job) {
  Jobs jobs;
  for (const auto& [selective, full] : {std::pair(false, false), {true, false}, {false, true}}) {
    if (selective == job.options.selective_recompute && full == job.options.recompute) continue;
    TrainerOptions& options = jobs.emplace_back(job).options;
    options.selective_recompute = selective;
    options.recompute = full;
  }
  return jobs;
}

}  // namespace weft::internal
