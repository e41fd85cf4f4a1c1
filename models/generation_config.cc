#include "weft/models/generation_config.h"

#include <fmt/format.h>

namespace weft::internal {

std::vector<int64_t> GenerationConfig::EndTokens() const {
  const std::optional<Json> end = settings_.Find("eos_token_id");
  if (!end) return {};
  return end->is_array() ? end->As<std::vector<int64_t>>() : std::vector{end->AsInt()};
}

double GenerationConfig::RepetitionPenalty() const {
  const auto penalty = settings_.Get<double>("repetition_penalty", 1);
  if (penalty <= 0) settings_["repetition_penalty"].Refuse("must be above 0");
  return penalty;
}

void GenerationConfig::CheckSupported(bool sampling) const {
  // `neutral` is the value that changes nothing.
  const auto require = [&](const Json& neutral, std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys) {
      const std::optional<Json> value = settings_.Find(key);
      if (!value || *value == neutral) continue;
      value->Refuse(fmt::format(
          "is {}, which weft does not implement; --ignore-generation-config generates without it",
          value->Describe()));
    }
  };
  require(1, {"num_beams", "encoder_repetition_penalty", "guidance_scale"});
  require(0, {"no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length",
              "min_new_tokens", "penalty_alpha"});
  require(false, {"token_healing"});
  require(Json::Array(), {"bad_words_ids", "force_words_ids", "constraints", "sequence_bias",
                          "suppress_tokens", "begin_suppress_tokens", "stop_strings"});
  require(nullptr, {"forced_bos_token_id", "forced_eos_token_id", "dola_layers",
                    "exponential_decay_length_penalty", "watermarking_config"});
  if (!sampling) return;
  require(1, {"typical_p"});
  require(0, {"min_p", "epsilon_cutoff", "eta_cutoff"});
  require(nullptr, {"top_h"});
}

std::string GenerationConfig::DescribeSampling() const {
  if (!settings_.Get<bool>("do_sample", false)) return "";
  std::string text = "do_sample true";
  for (const char* key : {"temperature", "top_k", "top_p"}) {
    if (settings_.Has(key)) text += fmt::format(", {} {}", key, settings_[key].Describe());
  }
  return text;
}

}  // namespace weft::internal
