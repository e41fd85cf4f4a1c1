#include "weft/models/planning/generation_sample.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "weft/kernels/portable/element.h"
#include "weft/models/generation/generation_loop.h"

namespace weft::internal {
namespace {

using kernels::CeilDiv;

constexpr int64_t kSteadyChunks = 16;
// A group takes steps only if it has a prompt. If whole ones would make more than this many chunks,
// the last groups get one token each, whose time hardly counts beside so much.
constexpr int64_t kChunksForGroups = 256;
// Each group takes this many steps, or fewer if there are many groups.
constexpr int64_t kMostSteps = 32, kLeastSteps = 8, kStepsOfAllGroups = 128;
constexpr std::string_view kSteadySpan = "more prompts", kLastSpan = "last prompts";

// When all ranks have begun a span of this name, or the end of the forecast if they never do.
double StartOf(std::string_view span, const Trace& trace, const Forecast& forecast) {
  double start = 0;
  for (size_t rank = 0; rank < trace.ranks.size(); ++rank) {
    const Tracer& tracer = trace.ranks[rank];
    const auto first = std::ranges::find_if(tracer.events(), [&](const TraceEvent& event) {
      return event.kind == TraceEvent::Kind::kBegin && tracer.text(event.name) == span;
    });
    if (first == tracer.events().end()) return forecast.seconds;
    start = std::max(start, forecast.ranks[rank].events[first - tracer.events().begin()].start);
  }
  return start;
}

}  // namespace

GenerationSample::GenerationSample(const ModelJob& job)
    : job_(job),
      layout_(job.options.batch, job.options.batch == 1 ? 1 : job.RowRanks(),
              job.SizeOf(AxisRole::kPipeline)),
      chunks_(CeilDiv(job.options.sequence, GenerateOptions().chunk)),
      rows_in_wave_(std::max<int64_t>(GenerateOptions().chunk / job.options.sequence, 1)),
      steady_waves_(CeilDiv(kSteadyChunks, chunks_)) {
  const int64_t groups = layout_.groups;
  int64_t waves =
      1 + steady_waves_ + CeilDiv<int64_t>(job.SizeOf(AxisRole::kPipeline) - 1, chunks_);
  // Prompts go to the groups in turn, so a wave's rows are neighbours only if all get as many.
  if (chunks_ == 1 || groups * chunks_ <= kChunksForGroups) waves = CeilDiv(waves, groups) * groups;
  rows_read_ = std::min(layout_.each, waves * rows_in_wave_);
  steps_ = std::clamp<int64_t>(job.new_tokens - 1, 0,
                               std::clamp(kStepsOfAllGroups / groups, kLeastSteps, kMostSteps));
}

int64_t GenerationSample::Passes() const {
  return CeilDiv(rows_read_, rows_in_wave_) * chunks_ + layout_.groups * steps_;
}

double GenerationSample::WeightOf(std::string_view span) const {
  if (span == kSteadySpan) {
    return 1 + static_cast<double>(layout_.each - rows_read_) /
                   static_cast<double>(steady_waves_ * rows_in_wave_);
  }
  if (span != kTokenSpan || steps_ == 0) return 1;
  return static_cast<double>(job_.new_tokens - 1) / static_cast<double>(steps_);
}

void GenerationSample::Run(LanguageModel& model) const {
  const int64_t length = job_.options.sequence;
  const std::vector<int64_t> prompt(length);
  const bool sampled = rows_read_ < layout_.each;
  Prompts prompts(sampled ? rows_read_ * layout_.shards : job_.options.batch, prompt);
  if (rows_read_ < layout_.groups) {
    prompts.resize(layout_.groups * layout_.shards, std::span(prompt).first(1));
  }
  KeyValueCache cache(PositionsNeeded(length, job_.new_tokens), layout_.rows());

  Tracer* const tracer = model.children().front()->world().tracer();
  std::optional<TraceSpan> span(std::in_place, tracer, "prompt");
  std::vector<int64_t> made(prompts.size());
  std::vector<int64_t> prompts_with(steps_ + 1);  // By the number of a token.
  const int64_t wave = rows_in_wave_ * layout_.shards;
  const auto on_token = [&](const NewToken& token) {
    const int64_t step = made[token.prompt]++, count = ++prompts_with[step];
    if (sampled && step == 0 && count == wave) span.emplace(tracer, kSteadySpan);
    if (sampled && step == 0 && count == wave * (1 + steady_waves_))
      span.emplace(tracer, kLastSpan);
    if (step == steps_) return;
    // The next step is the middle one of those that it stands for.
    cache.SetLength(token.row, length + (2 * step + 1) * (job_.new_tokens - 1) / (2 * steps_));
    if (count == std::ssize(prompts)) span.emplace(tracer, kTokenSpan);
  };
  RunGeneration(model, job_.mesh, prompts, {.tokens = steps_ + 1},
                {.cache = &cache, .on_token = on_token});
}

void GenerationSample::Stretch(const Trace& trace, Forecast& forecast) const {
  const double more_prompts = WeightOf(kSteadySpan) - 1, more_tokens = WeightOf(kTokenSpan) - 1;
  if (more_prompts == 0 && more_tokens == 0) return;
  const double steady = StartOf(kSteadySpan, trace, forecast),
               last = StartOf(kLastSpan, trace, forecast),
               tokens = StartOf(kTokenSpan, trace, forecast);
  const auto stretched = [&](double time) {
    return time + more_prompts * (std::clamp(time, steady, last) - steady) +
           more_tokens * std::max(time - tokens, 0.0);
  };
  forecast.seconds = stretched(forecast.seconds);
  for (size_t i = 0; i < trace.ranks.size(); ++i) {
    Forecast::Rank& rank = forecast.ranks[i];
    rank.compute_seconds = 0;
    for (size_t event = 0; event < rank.events.size(); ++event) {
      Forecast::Interval& time = rank.events[event];
      time = {stretched(time.start), stretched(time.end)};
      if (trace.ranks[i].events()[event].kind != TraceEvent::Kind::kKernel) continue;
      rank.compute_seconds += time.end - time.start;
    }
    // The two kinds of waiting keep their proportion.
    const double waiting = std::max(forecast.seconds - rank.compute_seconds, 0.0);
    if (rank.traffic_seconds > 0) {
      rank.traffic_seconds *= waiting / (rank.traffic_seconds + rank.idle_seconds);
    }
    rank.idle_seconds = waiting - rank.traffic_seconds;
  }
}

}  // namespace weft::internal
