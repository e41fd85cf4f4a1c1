#include "weft/models/planning/search.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "weft/base/error.h"

namespace weft::internal {
namespace {

// A replay may be this much too high and its job still gets a dry run.
constexpr double kSlack = 1.05;
// For each plan that is wanted: the most dry runs, and the most block passes in them.
constexpr int64_t kRunsEach = 6, kPassesEach = 12'000;
constexpr int kClosestRuns = 3;

// The candidates that have had no dry run. Each dry run shows how far off the replay is for its
// schedule, and that corrects the others.
class Queue {
 public:
  explicit Queue(std::vector<Candidate> candidates) : candidates_(std::move(candidates)) {}

  // Removes the candidate that is least in `measure`, among those within both limits.
  std::optional<Candidate> Take(double Estimate::* measure, const Estimate& limits) {
    auto best = candidates_.end();
    for (auto at = candidates_.begin(); at != candidates_.end(); ++at) {
      const Estimate estimate = Corrected(*at);
      if (estimate.seconds > limits.seconds || estimate.peak_bytes > limits.peak_bytes) continue;
      if (best == candidates_.end() || estimate.*measure < Corrected(*best).*measure) best = at;
    }
    if (best == candidates_.end()) return std::nullopt;
    Candidate taken = std::move(*best);
    candidates_.erase(best);
    return taken;
  }

  void Learn(const Candidate& candidate, const JobPlan& plan) {
    if (candidate.job.inference) return;
    factors_[KindOf(candidate.job)] = {
        plan.step_seconds / candidate.estimate.seconds,
        static_cast<double>(plan.Fullest().memory.peak) / candidate.estimate.peak_bytes};
  }

 private:
  using Kind = std::tuple<ScheduleKind, bool, bool, bool>;

  static Kind KindOf(const ModelJob& job) {
    return {job.options.schedule, job.options.recompute, job.pipelined(),
            job.SizeOf(AxisRole::kFullySharded) > 1};
  }

  Estimate Corrected(const Candidate& candidate) const {
    const auto found = factors_.find(KindOf(candidate.job));
    if (found == factors_.end()) return candidate.estimate;
    return {candidate.estimate.seconds * found->second.seconds,
            candidate.estimate.peak_bytes * found->second.peak_bytes};
  }

  std::vector<Candidate> candidates_;
  std::map<Kind, Estimate> factors_;
};

void CheckSpace(const SearchSpace& space, int wanted) {
  if (space.devices < 1 || space.devices > kMaxSearchDevices) {
    Fail("a search takes from 1 to {} devices, not {}", kMaxSearchDevices, space.devices);
  }
  if (wanted < 1 || wanted > kMaxSearchResults) {
    Fail("a search lists from 1 to {} candidates, not {}", kMaxSearchResults, wanted);
  }
  ModelJob job = space.base;
  job.mesh = MeshOfRoles({{AxisRole::kData, space.devices}});
  if (job.options.microbatches == 0) {
    job.options.microbatches = static_cast<int>(kMaxBlockPasses / job.PassSize());
  }
  CheckJob(job);
}

}  // namespace

SearchResult Search(const SearchSpace& space, const Cluster& cluster, int wanted) {
  CheckSpace(space, wanted);
  cluster.PeakFlops(space.base.options.dtype);
  std::vector<Candidate> candidates = ListCandidates(space, cluster);
  if (candidates.empty()) {
    Fail("on {} devices, a batch of {} is too large to plan", space.devices,
         space.base.options.batch);
  }
  SearchResult result = {.considered = std::ssize(candidates)};
  Queue queue(std::move(candidates));

  int64_t passes = 0;
  const auto run = [&](const Candidate& candidate) {
    JobPlan plan = MakePlan(candidate.job, cluster);
    ++result.dry_runs;
    passes += candidate.job.BlockPasses();
    queue.Learn(candidate, plan);
    if (plan.fits) {
      const auto place =
          std::ranges::upper_bound(result.best, plan.step_seconds, {}, &JobPlan::step_seconds);
      result.best.insert(place, std::move(plan));
      if (std::ssize(result.best) > wanted) result.best.pop_back();
    } else if (!result.closest ||
               plan.Fullest().memory.peak < result.closest->Fullest().memory.peak) {
      result.closest = std::move(plan);
    }
  };

  constexpr double kAny = std::numeric_limits<double>::infinity();
  const auto in_budget = [&] {
    return space.base.inference || (result.dry_runs < kRunsEach * wanted &&
                                    (passes < kPassesEach * wanted || result.best.empty()));
  };
  while (in_budget()) {
    const double to_beat =
        std::ssize(result.best) == wanted ? result.best.back().step_seconds : kAny;
    // Near the limit most candidates fail, so the slack goes once half the runs are spent.
    const double slack = 2 * result.dry_runs < kRunsEach * wanted ? kSlack : 1;
    const std::optional<Candidate> next = queue.Take(
        &Estimate::seconds, {to_beat * slack, static_cast<double>(cluster.memory_bytes) * slack});
    if (!next) break;
    run(*next);
  }
  for (int i = 0; i < kClosestRuns && result.best.empty(); ++i) {
    if (const auto smallest = queue.Take(&Estimate::peak_bytes, {kAny, kAny})) run(*smallest);
  }
  if (!result.best.empty()) result.closest.reset();
  return result;
}

}  // namespace weft::internal
