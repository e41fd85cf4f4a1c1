#include "weft/models/planning/job_advice.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "weft/models/planning/job_changes.h"
#include "weft/models/planning/replay.h"
#include "weft/trace/report_text.h"

namespace weft::internal {
namespace {

// A change must save this share of the time or of the memory.
constexpr double kLeastSaving = 0.02;
// These keep the advice quick. Work is counted as TracingWork is.
constexpr int kMostReplayedRanks = 1 << 15, kMostDryRuns = 4;
constexpr double kMostReplayWork = 10'000, kMostDryRunWork = 20'000;

Jobs ChangesThatBearOn(const StepCost& cost, const ModelJob& job) {
  using enum AxisRole;
  using enum StepCost::Kind;
  Jobs jobs;
  const auto add = [&](const Jobs& more) { jobs.insert(jobs.end(), more.begin(), more.end()); };
  const auto change = [&]() -> TrainerOptions& { return jobs.emplace_back(job).options; };
  const auto move_from = [&](AxisRole from, std::initializer_list<AxisRole> others) {
    for (const AxisRole to : others) add(MoveRanks(job, from, to));
  };
  const bool activations = cost.kind == kMemory && cost.subject == "activations";
  if (activations || cost.kind == kArithmetic || cost.kind == kMemoryBound)
    add(OtherRecomputation(job));
  if (activations || cost.kind == kMemoryBound)
    change().sequence_parallel = job.SizeOf(kTensor) > 1;
  if (cost.kind == kArithmetic || cost.kind == kPortableAttention) change().dtype = DType::kBF16;
  if (activations || cost.kind == kBubble) add(OtherSchedules(job));
  if (activations) {
    // The batch may be many times too large to run at once.
    for (Jobs more = FewerRowsAtOnce(job); !more.empty(); more = FewerRowsAtOnce(more[0]))
      add(more);
  }
  // Larger microbatches or another level of sharding do nothing for the traffic of activations.
  const bool of_weights = cost.kind == kTraffic && absl::StrContains(cost.subject, "dp");
  if (cost.kind == kMemoryBound || cost.kind == kHost || cost.kind == kBubble || of_weights) {
    add(OtherMicrobatches(job));
  }
  if (cost.kind == kPortableAttention) {
    jobs.emplace_back(job).dropout = 0;
    jobs.back().config.SetDropout(0);
  } else if (cost.kind == kMemory) {
    if (!activations) add(OtherShardLevels(job));
    for (const AxisRole from : {kData, kFullySharded})
      move_from(from, {kFullySharded, kExpert, kContext, kTensor, kPipeline});
  } else if (cost.kind == kBubble) {
    add(OtherShardLevels(job));  // A stage waits while another gathers its weights.
    move_from(kPipeline, {kFullySharded, kTensor});
  } else if (cost.kind == kTraffic) {
    if (!job.exact) change().reduce_dtype = DType::kBF16;
    jobs.push_back(OnMesh(job, MeshSizes::Of(job)));
    if (of_weights) add(OtherShardLevels(job));
    for (const std::string_view axis : absl::StrSplit(cost.subject, ',')) {
      if (const auto role = RoleOfAxis(axis))
        move_from(*role, {kData, kFullySharded, kTensor, kPipeline});
    }
  }
  const auto flags = FlagsOf(job);
  std::erase_if(jobs,
                [&](const ModelJob& other) { return FlagsOf(other) == flags || !CanPlan(other); });
  return jobs;
}

// "Give --shard optimizer, and drop --recompute".
std::string DescribeChange(const Job& from, const Job& to) {
  const std::vector<std::string> before = ChoicesOf(from), after = ChoicesOf(to);
  const auto name = [](const std::string& choice) { return choice.substr(0, choice.find(' ')); };
  std::vector<std::string> given, dropped;
  for (const std::string& choice : after) {
    if (std::ranges::count(before, choice) == 0) given.push_back("--" + choice);
  }
  for (const std::string& choice : before) {
    if (std::ranges::count(after, name(choice), name) == 0) dropped.push_back("--" + name(choice));
  }
  if (given.empty()) return fmt::format("Drop {}", fmt::join(dropped, " and "));
  return fmt::format("Give {}{}{}", fmt::join(given, " "), dropped.empty() ? "" : ", and drop ",
                     fmt::join(dropped, " and "));
}

std::string GenerationRemedy(const JobPlan& plan, const StepCost& cost) {
  using enum StepCost::Kind;
  if (cost.kind == kMemory) {
    return cost.subject == "weights"
               ? "Split them over more ranks, with a larger tp or pp in --mesh."
               : "Most of it is the key/value cache. Give a smaller --batch, or a larger tp or pp "
                 "in --mesh.";
  }
  const ModelJob& job = plan.job;
  if (cost.kind == kBubble) {
    return job.options.batch < int64_t{job.SizeOf(AxisRole::kPipeline)} * job.RowRanks()
               ? "Give --batch a prompt for each stage at least."
               : "Move ranks from pp to tp in --mesh.";
  }
  if (cost.kind == kTraffic) {
    const bool scattered =
        job.mesh.size() > plan.cluster.gpus_per_node && job.mesh.axes().back().name != cost.subject;
    if (scattered)
      return fmt::format("Put {} last in --mesh, so that its ranks share a node.", cost.subject);
    return fmt::format("If the weights still fit, move ranks from {} to dp in --mesh.",
                       cost.subject);
  }
  if (SizeOf(plan.job.options.dtype) > SizeOf(plan.cluster.dtype)) {
    return fmt::format("Give --dtype {}.", plan.cluster.dtype);
  }
  if (cost.kind != kArithmetic || 2 * plan.PromptSeconds() > plan.step_seconds) return "";
  return "A decoding step reads all the weights, so a larger --batch makes more tokens in about "
         "the same time, and a larger tp makes each sooner.";
}

class TrainingAdviser {
 public:
  explicit TrainingAdviser(const JobPlan& plan)
      : plan_(plan), replayer_(plan.job.config, plan.cluster) {}

  // Replays put the changes in order, and dry runs of the first few give the figures.
  std::string Remedy(const StepCost& cost) {
    std::multimap<std::pair<double, double>, ModelJob> promising;
    for (const ModelJob& job : ChangesThatBearOn(cost, plan_.job)) {
      if (replayer_.work() > kMostReplayWork) break;
      if (!plan_.cluster.peak_flops.contains(job.options.dtype)) continue;
      if (const Estimate guess = Scaled(job); Helps(guess)) promising.emplace(OrderOf(guess), job);
    }
    std::optional<JobPlan> best;
    for (const auto& [order, job] : promising) {
      if (best && OrderOf(FiguresOf(*best)) <= order) break;
      if (dry_runs_ == kMostDryRuns || work_ + job.TracingWork() > kMostDryRunWork) {
        if (best) break;
        chosen_ = job;
        return DescribeChange(plan_.job, job) + ", and plan that job to see what it saves.";
      }
      ++dry_runs_;
      work_ += job.TracingWork();
      JobPlan tried = MakePlan(job, plan_.cluster);
      const Estimate figures = FiguresOf(tried);
      if (Helps(figures) && (!best || OrderOf(figures) < OrderOf(FiguresOf(*best)))) {
        best = std::move(tried);
      }
    }
    if (!best) return "";
    chosen_ = best->job;
    return fmt::format("{}, for a step of {} in {}{}.", DescribeChange(plan_.job, best->job),
                       TimeWithRange(*best, best->step_seconds), ByteCount(best->needed_bytes()),
                       best->fits() ? "" : ", which is still too much");
  }

  const std::optional<ModelJob>& chosen() const { return chosen_; }

 private:
  static Estimate FiguresOf(const JobPlan& plan) {
    return {plan.step_seconds, static_cast<double>(plan.needed_bytes())};
  }
  double capacity() const { return static_cast<double>(plan_.cluster.memory_bytes); }

  // Jobs that fit come first, by their time, and then the others by their memory.
  std::pair<double, double> OrderOf(const Estimate& job) const {
    return {std::max(job.needed_bytes, capacity()), job.seconds};
  }

  bool Helps(const Estimate& job) const {
    const Estimate now = FiguresOf(plan_);
    const bool fits = job.needed_bytes <= capacity();
    return plan_.fits() ? fits && job.seconds < (1 - kLeastSaving) * now.seconds
                        : fits || job.needed_bytes < (1 - kLeastSaving) * now.needed_bytes;
  }

  // The replay of the plan's own job shows how far off the replay is.
  Estimate Scaled(const ModelJob& job) {
    const Estimate own = replayer_.Replay(plan_.job), other = replayer_.Replay(job);
    return {other.seconds / own.seconds * plan_.step_seconds,
            other.needed_bytes / own.needed_bytes * static_cast<double>(plan_.needed_bytes())};
  }

  const JobPlan& plan_;
  Replayer replayer_;
  std::optional<ModelJob> chosen_;
  int dry_runs_ = 0;
  double work_ = 0;  // Of those.
};

}  // namespace

JobAdvice AdviseUntried(const JobPlan& plan) {
  return {Advise(plan, [&](const StepCost& cost) {
    return plan.job.inference ? GenerationRemedy(plan, cost) : PlacementRemedy(plan, cost);
  })};
}

JobAdvice AdviseJob(const JobPlan& plan) {
  if (plan.job.inference || plan.job.mesh.size() > kMostReplayedRanks) return AdviseUntried(plan);
  TrainingAdviser adviser(plan);
  Advice advice = Advise(plan, [&](const StepCost& cost) { return adviser.Remedy(cost); });
  return {std::move(advice), adviser.chosen()};
}

}  // namespace weft::internal
