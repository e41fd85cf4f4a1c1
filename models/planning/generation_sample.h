#pragma once

#include <cstdint>
#include <string_view>

#include "weft/models/generation/row_scheduler.h"
#include "weft/models/language_model.h"
#include "weft/models/planning/model_job.h"
#include "weft/trace/forecast.h"

namespace weft::internal {

// The part of a generation that a plan traces. A short one is traced whole. Of a long one, some
// prompts and some decoding steps stand for the rest, in a cache of the full size.
//
// A wave is the prompts that are read together. The first wave allocates the cache and fills the
// pipeline, and the last ones empty it, so only the waves between them stand for others. The steps
// are at positions spread evenly over the generation.
class GenerationSample {
 public:
  static constexpr std::string_view kTokenSpan = "token";

  explicit GenerationSample(const ModelJob& job);

  // About how often each block runs.
  int64_t Passes() const;
  // Generates, in up to three spans for the prompts and then a kTokenSpan for each further token.
  void Run(LanguageModel& model) const;

  // How many of the job's events each event in such a span stands for.
  double WeightOf(std::string_view span) const;
  // Turns the times of a forecast of the sample into those of the whole job.
  void Stretch(const Trace& trace, Forecast& forecast) const;

 private:
  const ModelJob& job_;
  RowLayout layout_;
  int64_t chunks_;        // Of one prompt.
  int64_t rows_in_wave_;  // On one shard.
  int64_t steady_waves_;
  int64_t rows_read_;  // How many rows of a shard get a whole prompt.
  int64_t steps_;
};

}  // namespace weft::internal
