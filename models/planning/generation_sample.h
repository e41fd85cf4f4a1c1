#pragma once

#include <cstdint>

#include "weft/models/generation/row_scheduler.h"
#include "weft/models/language_model.h"
#include "weft/models/planning/model_job.h"
#include "weft/trace/forecast.h"

namespace weft::internal {

// The part of a generation that a plan traces. A short one is traced whole. Of a long one, some
// prompts and some decoding steps stand for the rest, in a cache of the full size. The steps are at
// positions spread evenly over the generation.
class GenerationSample {
 public:
  explicit GenerationSample(const ModelJob& job);

  // How often each block runs.
  int64_t Passes() const;
  // Generates, in one span for the prompts and one for each further token.
  void Run(LanguageModel& model) const;

  // How many of the job's events each event in the first span stands for, and each in the others.
  double PromptWeight() const;
  double TokenWeight() const;
  // Turns the times of a forecast of the sample into those of the whole job.
  void Stretch(const Trace& trace, Forecast& forecast) const;

 private:
  const ModelJob& job_;
  RowLayout layout_;
  int64_t chunks_;         // Of one prompt.
  int64_t rows_in_chunk_;  // How many short prompts a rank reads at once.
  int64_t rows_read_;      // How many rows of a shard get a prompt.
  int64_t steps_;
};

}  // namespace weft::internal
