#include "weft/models/families/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/models/families/config_keys.h"

namespace weft::internal {

void ReadRope(const Json& json, ModelConfig& config) {
  if (config.head_dim % 2 != 0) {
    json.Refuse(
        fmt::format("gives head_dim {}, but rotary positions need an even one", config.head_dim));
  }
  RequireNeutral(json, "partial_rotary_factor", 1);
  RequireNeutral(json, "rope_interleaved", false);
  config.rope_theta = ReadPositiveOr(json, "rope_theta", 10000);
  // As in transformers, the older key wins unless it is empty.
  std::optional<Json> rope = json.Find("rope_scaling");
  if (!rope || rope->members().empty()) rope = json.Find("rope_parameters");
  if (!rope) return;
  for (const auto& [key, value] : rope->members()) {
    if (value.is_object()) RefuseOption(value, "; all blocks have the same rotary positions");
  }
  config.rope_theta = ReadPositiveOr(*rope, "rope_theta", config.rope_theta);
  RequireNeutral(*rope, "partial_rotary_factor", 1);
  const std::optional<Json> type = FindAny(*rope, {"rope_type", "type"});
  if (!type) RequireNeutral(*rope, "factor", 1);
  if (!type || type->AsString() == "default") return;
  if (type->AsString() != "llama3") RefuseOption(*type, "; it has default and llama3");
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const ModelConfig::RopeScaling scaling = {
      ReadPositive((*rope)["factor"]), ReadPositive((*rope)["low_freq_factor"]),
      ReadPositive((*rope)["high_freq_factor"]),
      ReadSizeOr(json.Has(kOriginal) ? json : *rope, kOriginal, config.context)};
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor) {
    (*rope)["high_freq_factor"].Refuse("must be above low_freq_factor");
  }
  config.rope_scaling = scaling;
}

std::vector<double> RopeFrequencies(const ModelConfig& config) {
  std::vector<double> frequencies;
  for (int64_t i = 0; i < config.head_dim; i += 2) {
    double frequency =
        std::pow(config.rope_theta, -static_cast<double>(i) / static_cast<double>(config.head_dim));
    if (const auto& scaling = config.rope_scaling) {
      const double turns =
          frequency * static_cast<double>(scaling->original_context) / (2 * std::numbers::pi);
      const double kept =
          std::clamp((turns - scaling->low_frequency_factor) /
                         (scaling->high_frequency_factor - scaling->low_frequency_factor),
                     0.0, 1.0);
      frequency *= kept + (1 - kept) / scaling->factor;
    }
    frequencies.push_back(frequency);
  }
  return frequencies;
}

}  // namespace weft::internal
