#include "weft/models/model_config.h"

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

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
  for (const char* key : {"quantization_config", "sliding_window", "attention_chunk_size",
                          "auto_map", "configuration_files"}) {
    RequireNeutral(json, key, nullptr);
  }
  RequireNeutral(json, "num_kv_shared_layers", 0);
  if (const std::optional<Json> types = json.Find("layer_types")) {
    for (const Json& type : types->items()) {
      if (type.AsString() != "full_attention") RefuseOption(type, "; it has full_attention");
    }
  }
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

std::string Llama3Preset(int width, int mlp_width, int blocks, int heads) {
  return fmt::format(
      R"({{"model_type": "llama", "vocab_size": 128256, "max_position_embeddings": 131072,
  "hidden_size": {}, "intermediate_size": {}, "num_hidden_layers": {}, "num_attention_heads": {},
  "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "eos_token_id": 128001, "rope_theta": 500000,
  "rope_scaling": {{"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
    "high_freq_factor": 4, "original_max_position_embeddings": 8192}}}})",
      width, mlp_width, blocks, heads);
}

}  // namespace

ModelConfig ModelConfig::Load(const std::string& model) {
  const std::string path = internal::IsFile(model) || model.ends_with(".json")
                               ? model
                               : internal::ModelFiles(model).Get("config.json");
  return Parse(internal::ReadFile(path, kMaxConfigBytes), path);
}

ModelConfig ModelConfig::Parse(std::string text, std::string_view source) {
  ModelConfig config;
  config.json = internal::DecodeText(std::move(text), source);
  const Json json = Json::Parse(config.json, source);
  config.family = absl::AsciiStrToLower(json.Get<std::string>("model_type"));
  const internal::Family* family = internal::FindFamily(config.family);
  if (family == nullptr) {
    std::vector<std::string_view> known;
    for (const internal::Family& other : internal::Families()) known.push_back(other.model_type);
    RefuseOption(json["model_type"], fmt::format("; it has {}", fmt::join(known, ", ")));
  }
  config.vocabulary = internal::ReadSize(json, {"vocab_size"});
  family->read(json, config);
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

std::optional<ModelConfig> ModelConfig::Preset(std::string_view name) {
  const std::string preset = absl::AsciiStrToLower(name);
  if (preset == "gpt2") {
    return Parse(R"({"model_type": "gpt2", "vocab_size": 50257, "n_positions": 1024, "n_embd": 768,
  "n_layer": 12, "n_head": 12, "eos_token_id": 50256})");
  }
  if (preset == "llama3-8b") return Parse(Llama3Preset(4096, 14336, 32, 32));
  if (preset == "llama3-70b") return Parse(Llama3Preset(8192, 28672, 80, 64));
  if (preset == "llama3-405b") return Parse(Llama3Preset(16384, 53248, 126, 128));
  return std::nullopt;
}

void ModelConfig::SetDropout(double rate) {
  if (!(rate >= 0 && rate <= 1)) Fail("a dropout rate must be from 0 to 1, not {}", rate);
  embedding_dropout = attention_dropout = residual_dropout = rate;
}

}  // namespace weft
