#include "weft/models/planning/generation_sample.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "weft/kernels/portable/element.h"
#include "weft/models/generation/generation_loop.h"

namespace weft::internal {
namespace {

using kernels::CeilDiv;

// About this many chunks of prompts are traced, and at most this many steps of each group.
constexpr int64_t kTracedChunks = 64, kTracedSteps = 32;
constexpr std::string_view kTokenSpan = "token";

// When every prompt has had its first token.
double PromptsEnd(const Trace& trace, const Forecast& forecast) {
  double end = 0;
  for (size_t rank = 0; rank < trace.ranks.size(); ++rank) {
    const Tracer& tracer = trace.ranks[rank];
    const auto first = std::ranges::find_if(tracer.events(), [&](const TraceEvent& event) {
      return event.kind == TraceEvent::Kind::kBegin && tracer.text(event.name) == kTokenSpan;
    });
    if (first == tracer.events().end()) return forecast.seconds;
    end = std::max(end, forecast.ranks[rank].events[first - tracer.events().begin()].start);
  }
  return end;
}

}  // namespace

GenerationSample::GenerationSample(const ModelJob& job)
    : job_(job),
      layout_(job.options.batch, job.options.batch == 1 ? 1 : job.RowRanks(),
              job.SizeOf(AxisRole::kPipeline)),
      chunks_(CeilDiv(job.options.sequence, GenerateOptions().chunk)),
      rows_in_chunk_(std::max<int64_t>(GenerateOptions().chunk / job.options.sequence, 1)),
      // Every group needs a prompt, or it would take no steps.
      rows_read_(std::min(layout_.each, layout_.groups * rows_in_chunk_ *
                                            CeilDiv(kTracedChunks, layout_.groups * chunks_))),
      steps_(std::clamp<int64_t>(job.new_tokens - 1, 0, kTracedSteps)) {}

int64_t GenerationSample::Passes() const {
  return CeilDiv(rows_read_, rows_in_chunk_) * chunks_ + layout_.groups * steps_;
}

double GenerationSample::PromptWeight() const {
  return static_cast<double>(layout_.each) / static_cast<double>(rows_read_);
}

double GenerationSample::TokenWeight() const {
  return steps_ == 0 ? 1 : static_cast<double>(job_.new_tokens - 1) / static_cast<double>(steps_);
}

void GenerationSample::Run(LanguageModel& model) const {
  const int64_t length = job_.options.sequence;
  const std::vector<int64_t> prompt(length);
  const Prompts prompts(std::min(job_.options.batch, rows_read_ * layout_.shards), prompt);
  KeyValueCache cache(PositionsNeeded(length, job_.new_tokens), layout_.rows());

  Tracer* const tracer = model.children().front()->world().tracer();
  std::optional<TraceSpan> span(std::in_place, tracer, "prompt");
  std::vector<int64_t> made(prompts.size());
  // The span changes when all prompts have had one more token.
  std::vector<int64_t> prompts_with(steps_);
  const auto on_token = [&](const NewToken& token) {
    const int64_t step = made[token.prompt]++;
    if (step == steps_) return;
    // The next step is the middle one of those that it stands for.
    cache.SetLength(token.row, length + (2 * step + 1) * (job_.new_tokens - 1) / (2 * steps_));
    if (++prompts_with[step] == std::ssize(prompts)) span.emplace(tracer, kTokenSpan);
  };
  RunGeneration(model, job_.mesh, prompts, {.tokens = steps_ + 1},
                {.cache = &cache, .on_token = on_token});
}

void GenerationSample::Stretch(const Trace& trace, Forecast& forecast) const {
  const double prompt_weight = PromptWeight(), token_weight = TokenWeight();
  if (prompt_weight == 1 && token_weight == 1) return;
  const double turn = PromptsEnd(trace, forecast);
  const auto stretched = [&](double time) {
    return prompt_weight * std::min(time, turn) + token_weight * std::max(time - turn, 0.0);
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
