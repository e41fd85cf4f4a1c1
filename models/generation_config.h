#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "weft/io/json.h"

namespace weft::internal {

// What a model asks of generation. As in transformers, that is its generation_config.json, and its
// config.json only if it has none.
class GenerationConfig {
 public:
  explicit GenerationConfig(Json settings) : settings_(std::move(settings)) {}

  std::vector<int64_t> EndTokens() const;
  double RepetitionPenalty() const;

  // Refuses by name a setting that would choose other tokens and that weft does not implement,
  // such as beam search. Some count only when `sampling`.
  void CheckSupported(bool sampling) const;

  // If the model asks to be sampled, how: "do_sample true, temperature 0.6". Otherwise empty.
  std::string DescribeSampling() const;

 private:
  Json settings_;
};

}  // namespace weft::internal
