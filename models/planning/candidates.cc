#include "weft/models/planning/candidates.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <iterator>
#include <map>

#include "weft/comm/cores.h"
#include "weft/comm/launch.h"
#include "weft/models/language_model.h"
#include "weft/pipeline/balance.h"

namespace weft::internal {
namespace {

std::vector<int> Divisors(int number, int64_t most) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= std::min<int64_t>(number, most); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// The axes that talk the most come last, so that they stay inside a node.
DeviceMesh MeshOf(int pp, int dp, int fsdp, int tp) {
  using enum AxisRole;
  return MeshOfRoles({{kPipeline, pp}, {kData, dp}, {kFullySharded, fsdp}, {kTensor, tp}});
}

class Lister {
 public:
  Lister(const SearchSpace& space, const Cluster& cluster) : space_(space), cluster_(cluster) {
    const ModelJob& base = space.base;
    LanguageModel outline(base.config);
    // Weights, gradients and AdamW's two moments.
    const double state =
        4.0 * SizeOf(Widened(base.options.dtype)) * static_cast<double>(outline.ParameterCount());
    const ParallelRecipe recipe = outline.Recipe();
    std::vector<double> costs;
    for (const auto& layer : outline.children()) costs.push_back(recipe.cost(*layer));
    const auto layers = std::ssize(costs);
    const int64_t most_pp =
        std::min<int64_t>({layers, kMaxThreadRanks, kMaxStageRanks / space.devices});
    for (const int pp : Divisors(space.devices, most_pp)) {
      for (const ScheduleKind kind : Schedules(pp)) {
        const int64_t stages = Stages(pp, kind);
        if (stages > layers || cuts_.contains(stages)) continue;
        cuts_[stages] = BalancedCuts(costs, static_cast<int>(stages));
        cuts_[stages].push_back(static_cast<int>(layers));
      }
      for (const int tp : Divisors(space.devices / pp, base.config.kv_heads)) {
        const int data = space.devices / pp / tp;
        for (const int dp : Divisors(data, data)) {
          // Generation has no use for FSDP. Otherwise dp=1 stays, in case nothing fits.
          const bool hopeless =
              dp > 1 && state * dp / space.devices > static_cast<double>(cluster.memory_bytes);
          if (base.inference ? dp == data : !hopeless) {
            meshes_.push_back(MeshOf(pp, dp, data / dp, tp));
          }
        }
      }
    }
  }

  const std::vector<DeviceMesh>& meshes() const { return meshes_; }

  std::vector<Candidate> OnMesh(const DeviceMesh& mesh) const {
    ModelJob job = space_.base;
    job.mesh = mesh;
    if (job.inference && job.BlockPasses() > kMaxBlockPasses) return {};
    if (job.inference) return {{job, {}}};
    // It moves the same bytes and keeps fewer.
    const int tp = job.SizeOf(AxisRole::kTensor);
    job.options.sequence_parallel |= tp > 1 && job.options.sequence >= tp;

    // Memory grows with a microbatch, so what has not fitted is not tried at a larger size.
    std::vector<Candidate> candidates;
    bool must_recompute = job.options.recompute;
    for (const int count : MicrobatchCounts(job)) {
      job.options.microbatches = count;
      if (job.LocalTokens() > kMaxLocalTokens) break;
      if (!must_recompute) {
        job.options.recompute = false;
        const Fitting plain = AddSchedules(job, candidates);
        if (plain.all) continue;
        must_recompute = !plain.any;
      }
      job.options.recompute = true;
      if (!AddSchedules(job, candidates).any && must_recompute) break;
    }
    return candidates;
  }

 private:
  struct Fitting {
    bool any = false, all = true;
  };

  // GPipe takes 1F1B's time and more memory.
  std::vector<ScheduleKind> Schedules(int pp) const {
    if (pp == 1) return {ScheduleKind::kOneForwardOneBackward};
    if (space_.keep_schedule) return {space_.base.options.schedule};
    return {ScheduleKind::kOneForwardOneBackward, ScheduleKind::kInterleaved,
            ScheduleKind::kInterleavedZeroBubble, ScheduleKind::kZeroBubbleV};
  }

  int64_t Stages(int64_t pp, ScheduleKind kind) const {
    const int given = space_.base.options.stages_per_rank;
    return pp == 1 ? 1 : pp * (given > 0 ? given : DefaultStagesPerRank(kind));
  }

  // For 1, 2, 4, ... rows on a rank, until the pipeline would be mostly empty.
  static std::vector<int> MicrobatchCounts(const ModelJob& job) {
    if (job.options.microbatches > 0) return {job.options.microbatches};
    const int64_t local = (job.options.batch - 1) / job.RowRanks() + 1;
    std::vector<int> counts;
    for (int64_t rows = 1; counts.empty() || counts.back() > 1; rows *= 2) {
      const int64_t count = (local - 1) / rows + 1;
      if (count * job.PassSize() > kMaxBlockPasses) continue;
      if (!counts.empty() && 2 * count < job.SizeOf(AxisRole::kPipeline)) break;
      counts.push_back(static_cast<int>(count));
    }
    return counts;
  }

  Fitting AddSchedules(ModelJob job, std::vector<Candidate>& candidates) const {
    const int pp = job.SizeOf(AxisRole::kPipeline);
    if (pp == 1) job.options.stages_per_rank = 0;
    const LayerCosts layers = TraceLayers(job, cluster_);
    Fitting fitting;
    for (const ScheduleKind kind : Schedules(pp)) {
      const auto cuts = cuts_.find(Stages(pp, kind));
      if (cuts == cuts_.end()) continue;
      job.options.schedule = kind;
      const Estimate estimate = Replay(job, cluster_, layers, cuts->second);
      const bool fits = estimate.peak_bytes <= static_cast<double>(cluster_.memory_bytes);
      fitting = {fitting.any || fits, fitting.all && fits};
      candidates.push_back({job, estimate});
    }
    return fitting;
  }

  const SearchSpace& space_;
  const Cluster& cluster_;
  std::vector<DeviceMesh> meshes_;
  std::map<int64_t, std::vector<int>> cuts_;  // By the number of stages.
};

}  // namespace

std::vector<Candidate> ListCandidates(const SearchSpace& space, const Cluster& cluster) {
  const Lister lister(space, cluster);
  std::vector<std::vector<Candidate>> by_mesh(lister.meshes().size());
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::max(1, CoresPerRank(1, 1)));
  for (std::future<void>& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < by_mesh.size(); i = next++) {
        by_mesh[i] = lister.OnMesh(lister.meshes()[i]);
      }
    });
  }
  for (std::future<void>& worker : workers) worker.get();
  std::vector<Candidate> candidates;
  for (auto& some : by_mesh) std::ranges::move(some, std::back_inserter(candidates));
  return candidates;
}

}  // namespace weft::internal
