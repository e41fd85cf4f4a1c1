#include "weft/models/families/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/models/families/config_keys.h"

namespace weft::internal {
namespace {

using Scaling = ModelConfig::RopeScaling;

constexpr std::string_view kOriginalContext = "original_max_position_embeddings";

void CheckWholeHeadTurns(const Json& json, const ModelConfig& config) {
  if (config.head_dim % 2 != 0) {
    json.Refuse(
        fmt::format("gives head_dim {}, but rotary positions need an even one", config.head_dim));
  }
  RequireNeutral(json, "partial_rotary_factor", 1);
  RequireNeutral(json, "rope_interleaved", false);
}

Scaling ReadYarn(const Json& rope, int64_t context, int64_t original) {
  // transformers takes a 0 in these keys to mean that they are not set.
  const auto read_or = [&](std::string_view key, double fallback) {
    return rope.Get<double>(key, 0) == 0 ? fallback : ReadPositive(rope[key]);
  };
  const double factor =
      ReadPositiveOr(rope, "factor", static_cast<double>(context) / static_cast<double>(original));
  const auto growth = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double above = read_or("mscale", 0), below = read_or("mscale_all_dim", 0);
  const double usual = above > 0 && below > 0 ? growth(above) / growth(below) : growth(1);
  return {.kind = Scaling::Kind::kYarn,
          .factor = factor,
          .few_turns = read_or("beta_slow", 1),
          .many_turns = read_or("beta_fast", 32),
          .original_context = original,
          .attention_factor = ReadPositiveOr(rope, "attention_factor", usual),
          .truncate = rope.Get<bool>("truncate", true)};
}

// Reads one object of rope parameters. `theta` counts if it has none, and `original` if it is set.
ModelConfig::Rope ReadParameters(const Json& rope, const ModelConfig& config, double theta,
                                 std::optional<int64_t> original = {}) {
  for (const auto& [key, value] : rope.members()) {
    if (value.is_object()) RefuseOption(value, "; all blocks have the same rotary positions");
  }
  theta = ReadPositiveOr(rope, "rope_theta", theta);
  RequireNeutral(rope, "partial_rotary_factor", 1);
  const std::optional<Json> type = FindAny(rope, {"rope_type", "type"});
  if (!type) RequireNeutral(rope, "factor", 1);
  if (!type || type->AsString() == "default") return {theta};
  if (type->AsString() == "linear") {
    return {theta, Scaling{Scaling::Kind::kLinear, ReadPositive(rope["factor"])}};
  }
  if (!original) original = ReadSizeOr(rope, kOriginalContext, config.context);
  if (type->AsString() == "yarn") {
    if (theta <= 1)
      type->Refuse(fmt::format("is yarn, which needs a rope_theta above 1, not {}", theta));
    return {theta, ReadYarn(rope, config.context, *original)};
  }
  if (type->AsString() != "llama3")
    RefuseOption(*type, "; it has default, linear, llama3 and yarn");
  const Scaling scaling = {Scaling::Kind::kLlama3, ReadPositive(rope["factor"]),
                           ReadPositive(rope["low_freq_factor"]),
                           ReadPositive(rope["high_freq_factor"]), *original};
  if (scaling.many_turns <= scaling.few_turns) {
    rope["high_freq_factor"].Refuse("must be above low_freq_factor");
  }
  return {theta, scaling};
}

// The share of a pair's own frequency in its scaled one. The rest is slowed by the factor.
double KeptShare(const Scaling& scaling, double theta, int64_t head_dim, int64_t pair,
                 double frequency) {
  if (scaling.kind == Scaling::Kind::kLinear) return 0;
  const double first_turns = static_cast<double>(scaling.original_context) / (2 * std::numbers::pi);
  if (scaling.kind == Scaling::Kind::kLlama3) {
    const double blended = scaling.many_turns - scaling.few_turns;
    return std::clamp((frequency * first_turns - scaling.few_turns) / blended, 0.0, 1.0);
  }
  // YaRN blends evenly in the pair's number, and not in its turns.
  const auto dim = static_cast<double>(head_dim);
  const auto pair_with = [&](double turns) {
    return dim / 2 * std::log(first_turns / turns) / std::log(theta);
  };
  const double begin = pair_with(scaling.many_turns), end = pair_with(scaling.few_turns);
  const double first = std::max(scaling.truncate ? std::floor(begin) : begin, 0.0);
  const double last = std::min(scaling.truncate ? std::ceil(end) : end, dim - 1);
  const double blended = last == first ? 1e-3 : last - first;
  return 1 - std::clamp((static_cast<double>(pair) - first) / blended, 0.0, 1.0);
}

}  // namespace

ModelConfig::Rope ReadRope(const Json& json, const ModelConfig& config) {
  CheckWholeHeadTurns(json, config);
  // As in transformers, the older key wins unless it is empty.
  std::optional<Json> rope = json.Find("rope_scaling");
  if (!rope || rope->members().empty()) rope = json.Find("rope_parameters");
  std::optional<int64_t> original;
  if (rope && json.Has(kOriginalContext)) original = ReadSize(json, {kOriginalContext});
  return ReadParameters(rope.value_or(Json::Object()), config,
                        ReadPositiveOr(json, "rope_theta", 10000), original);
}

void ReadRopeOfEachLayerType(const Json& json, ModelConfig& config) {
  CheckWholeHeadTurns(json, config);
  const Json both = json.Find("rope_parameters").value_or(Json::Object());
  for (const auto& [key, value] : both.members()) {
    if (key == "full_attention" || key == "sliding_attention") continue;
    RefuseOption(value, " here; the keys are full_attention and sliding_attention");
  }
  // The older key changes only the blocks with no window. transformers lays it over a rope_type of
  // "default", which then hides the still older spelling, `type`.
  Json full = both.Find("full_attention").value_or(Json::Object());
  if (const std::optional<Json> older = json.Find("rope_scaling")) {
    if (older->Has("type") && !older->Has("rope_type")) {
      (*older)["type"].Refuse("is passed over by transformers in this family; call it rope_type");
    }
    Json merged = *older;
    for (const auto& [key, value] : full.members()) {
      if (!older->Has(key)) merged.Set(key, value);
    }
    full = merged;
  }
  const Json sliding = both.Find("sliding_attention").value_or(Json::Object());
  for (const Json& rope : {full, sliding}) RequireNeutral(rope, "truncate", true);
  config.rope = ReadParameters(full, config, ReadPositive(json["rope_theta"]));
  config.window_rope = ReadParameters(sliding, config, ReadPositive(json["rope_local_base_freq"]));
}

std::vector<double> RopeFrequencies(const ModelConfig::Rope& rope, int64_t head_dim) {
  std::vector<double> frequencies;
  for (int64_t pair = 0; pair < head_dim / 2; ++pair) {
    double frequency =
        std::pow(rope.theta, -static_cast<double>(2 * pair) / static_cast<double>(head_dim));
    if (rope.scaling) {
      const double kept = KeptShare(*rope.scaling, rope.theta, head_dim, pair, frequency);
      frequency *= kept + (1 - kept) / rope.scaling->factor;
    }
    frequencies.push_back(frequency);
  }
  return frequencies;
}

}  // namespace weft::internal
