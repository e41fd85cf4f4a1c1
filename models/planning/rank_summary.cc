#include "weft/models/planning/rank_summary.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace weft::internal {
namespace {

using Kind = TraceEvent::Kind;

constexpr size_t kCurvePoints = 480;

class Summarizer {
 public:
  Summarizer(const Tracer& tracer, double step_seconds, const PhaseWeights& weights)
      : tracer_(tracer), step_seconds_(step_seconds), weights_(weights) {}

  void Add(const TraceEvent& event, Forecast::Interval time) {
    switch (event.kind) {
      case Kind::kBegin:
        Begin(event, time.start);
        break;
      case Kind::kEnd:
        End(event, time.start);
        break;
      case Kind::kMemory:
        NoteLive(event.bytes, time.start);
        break;
      case Kind::kCollective:
        if (InStep() && tracer_.group(event.group).size() > 1) {
          AddTo(traffic_[{event.name, event.axes}], event, time);
        }
        break;
      case Kind::kReshard:
        ++reshards_[{open_.empty() ? 0 : open_.back(), event.name}];
        break;
      case Kind::kKernel:
        if (InStep()) AddTo(kernels_[{event.name, event.gpu_body}], event, time);
        break;
      case Kind::kWait:
        break;
    }
  }

  RankSummary Finish() && {
    summary_.memory_curve.resize(kCurvePoints, live_);
    for (const auto& [key, sums] : traffic_) {
      // A move between two meshes names no axes, and in a model those are stages.
      const std::string_view axes =
          key.second != 0 ? tracer_.text(key.second) : format_as(AxisRole::kPipeline);
      summary_.traffic.push_back({std::string(tracer_.text(key.first)), std::string(axes),
                                  std::llround(sums.count), std::llround(sums.bytes),
                                  sums.seconds});
    }
    for (const auto& [key, sums] : kernels_) {
      summary_.kernels.push_back({std::string(tracer_.text(key.first)), key.second,
                                  std::llround(sums.count), std::llround(sums.bytes), sums.flops,
                                  sums.seconds});
    }
    std::ranges::stable_sort(summary_.kernels, std::greater(), &KernelTotal::seconds);
    for (const auto& [key, count] : reshards_) {
      summary_.reshards.push_back(
          {std::string(tracer_.text(key.first)), std::string(tracer_.text(key.second)), count});
    }
    return std::move(summary_);
  }

 private:
  struct Sums {
    double count = 0, bytes = 0, flops = 0, seconds = 0;
  };

  bool InStep() const { return in_step_ && !open_.empty(); }

  void Begin(const TraceEvent& event, double time) {
    const std::string_view name = tracer_.text(event.name);
    if (open_.empty()) {
      in_step_ = name == kStepSpan;
      // Nothing but the optimizer has state before the weights are filled.
      if (name == kWeightsSpan) summary_.memory.optimizer = event.bytes;
    } else if (InStep() && open_.size() == 1) {
      summary_.phases.push_back(
          {.name = std::string(name), .start = time, .bytes_before = event.bytes});
      if (weights_) weight_ = weights_(name);
    }
    open_.push_back(event.name);
    NoteLive(event.bytes, time);
  }

  void End(const TraceEvent& event, double time) {
    NoteLive(event.bytes, time);
    if (open_.size() == 1 && tracer_.text(open_[0]) == kWeightsSpan) {
      summary_.memory.weights = event.bytes - summary_.memory.optimizer;
    } else if (InStep() && open_.size() == 2) {
      summary_.phases.back().end = time;
      summary_.phases.back().bytes_after = event.bytes;
    }
    open_.pop_back();
  }

  void NoteLive(int64_t bytes, double time) {
    if (InStep()) {
      summary_.memory.peak = std::max(summary_.memory.peak, bytes);
      if (open_.size() > 1) {
        summary_.phases.back().peak_bytes = std::max(summary_.phases.back().peak_bytes, bytes);
      }
      std::vector<int64_t>& curve = summary_.memory_curve;
      const auto point = static_cast<size_t>(time / step_seconds_ * (kCurvePoints - 1));
      if (curve.size() <= point) curve.resize(point + 1, live_);
      curve.back() = std::max(curve.back(), bytes);
    }
    live_ = bytes;
  }

  // The times have been stretched already.
  void AddTo(Sums& sums, const TraceEvent& event, Forecast::Interval time) const {
    sums.count += weight_;
    sums.bytes += weight_ * static_cast<double>(event.bytes);
    sums.flops += weight_ * static_cast<double>(event.flops);
    sums.seconds += time.end - time.start;
  }

  const Tracer& tracer_;
  double step_seconds_;
  const PhaseWeights& weights_;
  double weight_ = 1;  // That of the present phase.
  RankSummary summary_;
  std::vector<int> open_;  // The names of spans.
  bool in_step_ = false;
  int64_t live_ = 0;
  std::map<std::pair<int, int>, Sums> traffic_;
  std::map<std::pair<int, kernels::GpuBody>, Sums> kernels_;
  std::map<std::pair<int, int>, int64_t> reshards_;
};

}  // namespace

RankSummary Summarize(const Tracer& tracer, const Forecast::Rank& times, double step_seconds,
                      const StepBytes& bytes, const PhaseWeights& weights) {
  Summarizer summarizer(tracer, step_seconds, weights);
  for (size_t i = 0; i < times.events.size(); ++i) {
    summarizer.Add(tracer.events()[i], times.events[i]);
  }
  RankSummary summary = std::move(summarizer).Finish();
  summary.rank = tracer.rank();
  summary.compute_seconds = times.compute_seconds;
  summary.traffic_seconds = times.traffic_seconds;
  summary.idle_seconds = times.idle_seconds;
  MemoryUse& memory = summary.memory;
  memory.weights += bytes.copies;
  const int64_t rest = memory.peak - memory.weights - memory.optimizer;
  memory.gradients = std::min(bytes.gradients, rest);
  memory.activations = rest - memory.gradients;
  return summary;
}

}  // namespace weft::internal
