#include "weft/models/training/step_monitor.h"

#include <algorithm>

#include "weft/comm/wait_timer.h"
#include "weft/dtensor/checkpoint/coordination.h"
#include "weft/io/host_name.h"
#include "weft/models/training/device_rate.h"

namespace weft::internal {
namespace {

constexpr std::string_view kStepTag = "weft.train.step";

// Each microbatch is cut on its own.
double TokensOf(int rank, const Job& job, const DeviceMesh& mesh) {
  const auto in_microbatch = [&](int64_t rows) {
    return Spec(mesh, {rows, job.options.sequence}, Job::RowPlacements(mesh))
        .BoxOf(rank)
        .elements();
  };
  int64_t tokens = 0;
  for (const int64_t rows : job.MicrobatchRows(job.options.batch)) tokens += in_microbatch(rows);
  return static_cast<double>(tokens);
}

// The rank's tokens in a step, times each of: the weights that it holds, its share of its layers'
// cost, and its layers. The first sees uneven shards, and the others uneven stages.
std::vector<double> WorkOf(int rank, const Job& job, LanguageModel& model) {
  double weights = 0, cost = 0, layers = 0, tokens = 0;
  const ParallelRecipe recipe = model.Recipe();
  for (const std::shared_ptr<nn::Module>& layer : model.children()) {
    const DeviceMesh& mesh = layer->mesh();
    if (!mesh.Contains(rank)) continue;
    for (const nn::Parameter* parameter : layer->Parameters()) {
      weights += static_cast<double>(parameter->spec().BoxOf(rank).elements());
    }
    cost += recipe.cost(*layer);
    layers += 1;
    tokens = TokensOf(rank, job, mesh);
  }
  return {tokens * weights, tokens * cost, tokens * layers};
}

int StageOf(int rank, LanguageModel& model) {
  const auto holds = [&](const auto& layer) { return layer->mesh().Contains(rank); };
  return static_cast<int>(std::ranges::find_if(model.children(), holds) - model.children().begin());
}

}  // namespace

StepMonitor::StepMonitor(World& world, const Job& job, LanguageModel& model, bool rated)
    : world_(world),
      dtype_(job.options.dtype),
      most_routing_(world.default_device() == DeviceKind::kCpu ? job.SizeOf(AxisRole::kExpert)
                                                               : 1) {
  const auto introduce = [&] {
    Json rank = Json::Object().Set("host", HostName());
    rank.Set("rate", rated ? PeakRate(world, dtype_) : 0.0);
    if (world.default_device() != DeviceKind::kCpu) return rank;
    return rank.Set("stage", StageOf(world.rank(), model))
        .Set("work", WorkOf(world.rank(), job, model));
  };
  const auto meet = [&](const std::vector<Json>& answers) {
    std::vector<SlowRanks::Rank> ranks;
    for (const Json& answer : answers) {
      SlowRanks::Rank& rank = ranks.emplace_back();
      rank.host = answer.Get<std::string>("host");
      rank.stage = answer.Get<int>("stage", 0);
      std::ranges::copy(answer.Get<std::vector<double>>("work", {}), rank.work.begin());
      peak_rate_ += answer.Get<double>("rate");
    }
    slow_ranks_.emplace(std::move(ranks));
    return std::vector<Json>();
  };
  Coordinate(world, introduce, meet, kStepTag);
}

void StepMonitor::Begin() {
  world_.device().ResetPeak();
  waited_before_ = WaitTimer::Total();
  watch_ = Stopwatch();
}

double StepMonitor::End() {
  seconds_ = watch_.seconds();
  peak_bytes_ = world_.device().memory().peak_bytes;
  if (world_.default_device() == DeviceKind::kCpu) {
    busy_ = seconds_ - (WaitTimer::Total() - waited_before_);
  } else if (constexpr int kStepsPerProbe = 4; world_.size() > 1 && steps_ % kStepsPerProbe == 0) {
    // A GPU waits where its host cannot see it, so each one times the same product instead.
    busy_ = 1 / MeasureProductRate(world_, dtype_);
  }
  ++steps_;
  return seconds_;
}

StepMonitor::Summary StepMonitor::Share(bool stop, const StepResult& result) {
  Summary summary;
  const auto tell = [&] { return Json::Array().Push(stop).Push(peak_bytes_).Push(busy_); };
  const auto decide = [&](const std::vector<Json>& samples) {
    std::vector<double> busy;
    for (const Json& sample : samples) {
      summary.stop |= sample[0].AsBool();
      summary.peak_bytes = std::max(summary.peak_bytes, sample[1].AsInt());
      busy.push_back(sample[2].AsDouble());
    }
    const double routing = std::clamp(result.expert_imbalance, 1.0, most_routing_);
    // The first step also makes plans and communicators.
    if (slow_ranks_ && steps_ > 1) summary.notes = slow_ranks_->AddStep(seconds_, busy, routing);
    return std::vector<Json>(samples.size(), summary.stop);
  };
  summary.stop = Coordinate(world_, tell, decide, kStepTag).AsBool();
  return summary;
}

bool StepMonitor::AnyRank(bool yes) {
  const auto decide = [](const std::vector<Json>& answers) {
    return std::vector<Json>(answers.size(), std::ranges::any_of(answers, &Json::AsBool));
  };
  return Coordinate(world_, [&] { return Json(yes); }, decide, kStepTag).AsBool();
}

}  // namespace weft::internal
