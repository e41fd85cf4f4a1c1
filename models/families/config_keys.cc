#include "weft/models/families/config_keys.h"

#include <fmt/format.h>

namespace weft::internal {

std::optional<Json> FindAny(const Json& json, std::initializer_list<std::string_view> keys) {
  std::optional<Json> found;
  for (std::string_view key : keys) {
    const std::optional<Json> value = json.Find(key);
    if (value && found && !(*value == *found)) {
      value->Refuse(
          fmt::format("is {}, but {} is {}", value->Describe(), *keys.begin(), found->Describe()));
    }
    if (!found) found = value;
  }
  return found;
}

int64_t ReadSize(const Json& json, std::initializer_list<std::string_view> keys, int64_t max) {
  const std::optional<Json> value = FindAny(json, keys);
  return (value ? *value : json[*keys.begin()]).AsInt(1, max);
}

int64_t ReadSizeOr(const Json& json, std::string_view key, int64_t fallback) {
  return json.Has(key) ? ReadSize(json, {key}) : fallback;
}

double ReadPositive(const Json& value) {
  if (!(value.AsDouble() > 0)) value.Refuse(fmt::format("must be above 0, not {}", value));
  return value.AsDouble();
}

double ReadPositiveOr(const Json& json, std::string_view key, double fallback) {
  return json.Has(key) ? ReadPositive(json[key]) : fallback;
}

double ReadRateOr(const Json& json, std::string_view key, double fallback) {
  const auto rate = json.Get<double>(key, fallback);
  if (rate < 0 || rate > 1) json[key].Refuse(fmt::format("must be from 0 to 1, not {}", rate));
  return rate;
}

void RefuseOption(const Json& value, std::string_view instead) {
  value.Refuse(fmt::format("is {}, which weft does not implement{}", value.Describe(), instead));
}

void RequireNeutral(const Json& json, std::string_view key, const Json& neutral) {
  const std::optional<Json> value = json.Find(key);
  if (!value) return;
  const bool same = value->is_number() && neutral.is_number()
                        ? value->AsDouble() == neutral.AsDouble()
                        : *value == neutral;
  if (!same) RefuseOption(*value);
}

ModelConfig::Activation ReadActivationOr(const Json& json, std::string_view key,
                                         const std::string& fallback) {
  using enum ModelConfig::Activation;
  const auto name = json.Get<std::string>(key, fallback);
  if (name == "gelu") return kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return kGeluTanh;
  if (name == "relu") return kRelu;
  if (name == "silu" || name == "swish") return kSilu;
  RefuseOption(json[key], "; it has gelu, gelu_new, gelu_fast, gelu_pytorch_tanh, relu and silu");
}

}  // namespace weft::internal
