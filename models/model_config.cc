#include "weft/models/model_config.h"

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/models/families/config_keys.h"
#include "weft/models/families/family.h"
#include "weft/models/hub/model_files.h"

namespace weft {
namespace {

using internal::Json;
using internal::RefuseOption;
using internal::RequireNeutral;

constexpr int64_t kMaxConfigBytes = 16 << 20;

// Options of any family that would change what the model computes.
void RefuseOtherModels(const Json& json) {
  for (const char* key : {"add_cross_attention", "is_encoder_decoder"})
    RequireNeutral(json, key, false);
  for (const char* key :
       {"quantization_config", "attention_chunk_size", "auto_map", "configuration_files"}) {
    RequireNeutral(json, key, nullptr);
  }
  RequireNeutral(json, "num_kv_shared_layers", 0);
  RequireNeutral(json, "pruned_heads", Json::Object());
  RequireNeutral(json, "is_causal", true);
  if (const std::optional<Json> architectures = json.Find("architectures")) {
    for (const Json& name : architectures->items()) {
      if (name.AsString().find("Classification") != std::string::npos ||
          name.AsString().ends_with("QuestionAnswering")) {
        RefuseOption(name, "; it runs causal language models");
      }
    }
  }
}

// For a family that has no windows.
void RefuseWindows(const Json& json) {
  RequireNeutral(json, "sliding_window", nullptr);
  for (const Json& type : json.Find("layer_types").value_or(Json::Array()).items()) {
    if (type.AsString() != "full_attention") RefuseOption(type, "; it has full_attention");
  }
}

// A key that is null is not absent: it often turns off what the default turns on.
Json WithDefaults(Json json, std::string_view defaults) {
  std::set<std::string> given;
  for (const auto& [key, value] : json.members()) given.insert(key);
  for (const auto& [key, value] : Json::Parse(std::string(defaults), "defaults").members()) {
    if (!given.contains(key)) json.Set(key, value);
  }
  return json;
}

// Users turn YaRN on to get a longer context, and leave max_position_embeddings as it was.
void StretchContext(ModelConfig& config) {
  const std::optional<ModelConfig::RopeScaling>& scaling = config.rope.scaling;
  if (!scaling || scaling->kind != ModelConfig::RopeScaling::Kind::kYarn) return;
  const double stretched = std::min<double>(
      scaling->factor * static_cast<double>(scaling->original_context), internal::kMaxConfigSize);
  config.context = std::max(config.context, static_cast<int64_t>(stretched));
}

std::string ReadWeightsFile(const Json& json) {
  const std::optional<Json> value = json.Find("transformers_weights");
  if (!value) return "";
  const std::string& file = value->AsString();
  if (!file.ends_with(".safetensors") && !file.ends_with(".safetensors.index.json")) {
    RefuseOption(*value, "; it reads only safetensors weights");
  }
  internal::CheckStaysInFolder(file, "config.json: transformers_weights");
  return file;
}

// The dtype is only a default, so a name that weft does not know is passed over.
std::optional<DType> ReadStoredDType(const Json& json) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    const std::optional<Json> value = json.Find(key);
    if (!value) continue;
    if (*value == Json("bfloat16")) return DType::kBF16;
    if (*value == Json("float16")) return DType::kF16;
    if (*value == Json("float32")) return DType::kF32;
    if (*value == Json("float64")) return DType::kF64;
  }
  return std::nullopt;
}

}  // namespace

ModelConfig ModelConfig::Load(const std::string& model) {
  const std::string path = internal::IsFile(model) || model.ends_with(".json")
                               ? model
                               : ModelFiles(model).Get("config.json");
  return Parse(internal::ReadFile(path, kMaxConfigBytes), path);
}

ModelConfig ModelConfig::Parse(std::string text, std::string_view source) {
  ModelConfig config;
  config.json = internal::DecodeText(std::move(text), source);
  Json json = Json::Parse(config.json, source);
  config.family = absl::AsciiStrToLower(json.Get<std::string>("model_type"));
  const internal::Family* family = internal::FindFamily(config.family);
  if (family == nullptr) {
    std::vector<std::string_view> known;
    for (const internal::Family& other : internal::Families()) known.push_back(other.model_type);
    RefuseOption(json["model_type"], fmt::format("; it has {}", fmt::join(known, ", ")));
  }
  json = WithDefaults(std::move(json), family->defaults);
  config.vocabulary = internal::ReadSize(json, {"vocab_size"});
  family->read(json, config);
  StretchContext(config);
  if (config.windows.empty()) RefuseWindows(json);
  RefuseOtherModels(json);
  config.weights_file = ReadWeightsFile(json);
  config.dtype = ReadStoredDType(json);
  config.init_deviation = internal::ReadPositiveOr(json, "initializer_range", 0.02);
  if (const std::optional<Json> end = json.Find("eos_token_id")) {
    config.end_tokens =
        end->is_array() ? end->As<std::vector<int64_t>>() : std::vector{end->AsInt()};
  }
  return config;
}

void ModelConfig::SetDropout(double rate) {
  if (!(rate >= 0 && rate <= 1)) Fail("a dropout rate must be from 0 to 1, not {}", rate);
  embedding_dropout = attention_dropout = residual_dropout = rate;
}

}  // namespace weft
