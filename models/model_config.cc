#include "weft/models/model_config.h"

#include <absl/strings/ascii.h>

#include <cmath>
#include <utility>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/models/hub/model_files.h"

namespace weft {
namespace {

using internal::Json;

constexpr int64_t kMaxConfigBytes = 16 << 20;
constexpr int64_t kMaxBlocks = 4096;
constexpr int64_t kMaxSize = 1 << 24;  // Of any one dim, so that products of two cannot overflow.

// The member under any of its spellings, if there is one.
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

// Sizes have no defaults: a config that lacks one is more likely damaged than a 7B model.
int64_t Size(const Json& json, std::initializer_list<std::string_view> keys,
             int64_t max = kMaxSize) {
  const std::optional<Json> value = FindAny(json, keys);
  return (value ? *value : json[*keys.begin()]).AsInt(1, max);
}

int64_t SizeOr(const Json& json, std::string_view key, int64_t fallback) {
  return json.Has(key) ? Size(json, {key}) : fallback;
}

double Positive(const Json& value) {
  if (!(value.AsDouble() > 0)) value.Refuse(fmt::format("must be above 0, not {}", value));
  return value.AsDouble();
}

double PositiveOr(const Json& json, std::string_view key, double fallback) {
  return json.Has(key) ? Positive(json[key]) : fallback;
}

double Rate(const Json& json, std::string_view key, double fallback) {
  const auto rate = json.Get<double>(key, fallback);
  if (rate < 0 || rate > 1) json[key].Refuse(fmt::format("must be from 0 to 1, not {}", rate));
  return rate;
}

[[noreturn]] void RefuseOption(const Json& value, std::string_view instead = "") {
  value.Refuse(fmt::format("is {}, which weft does not implement{}", value.Describe(), instead));
}

// Refuses an option that is present with any but the value that changes nothing.
void Require(const Json& json, std::string_view key, const Json& neutral) {
  const std::optional<Json> value = json.Find(key);
  if (!value) return;
  const bool same = value->is_number() && neutral.is_number()
                        ? value->AsDouble() == neutral.AsDouble()
                        : *value == neutral;
  if (!same) RefuseOption(*value);
}

ModelConfig::Activation ReadActivation(const Json& json, std::string_view key,
                                       const std::string& fallback) {
  using enum ModelConfig::Activation;
  const auto name = json.Get<std::string>(key, fallback);
  if (name == "gelu") return kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return kGeluTanh;
  if (name == "relu") return kRelu;
  if (name == "silu" || name == "swish") return kSilu;
  RefuseOption(json[key], "; it has gelu, gelu_new, gelu_fast, gelu_pytorch_tanh, relu and silu");
}

void ReadGpt2(const Json& json, ModelConfig& config) {
  config.family = ModelConfig::Family::kGpt2;
  config.context = Size(json, {"n_positions", "max_position_embeddings"});
  config.width = Size(json, {"n_embd", "hidden_size"});
  config.mlp_width = SizeOr(json, "n_inner", 4 * config.width);
  config.blocks = Size(json, {"n_layer", "num_hidden_layers"}, kMaxBlocks);
  config.heads = config.kv_heads = Size(json, {"n_head", "num_attention_heads"});
  if (config.width % config.heads != 0) {
    json.Refuse(
        fmt::format("has n_embd {}, which n_head {} does not divide", config.width, config.heads));
  }
  config.head_dim = config.width / config.heads;
  config.activation = ReadActivation(json, "activation_function", "gelu_new");
  config.norm_epsilon = PositiveOr(json, "layer_norm_epsilon", 1e-5);
  config.tied_head = json.Get<bool>("tie_word_embeddings", true);
  config.scale_attention = json.Get<bool>("scale_attn_weights", true);
  config.scale_attention_by_block = json.Get<bool>("scale_attn_by_inverse_layer_idx", false);
  config.embedding_dropout = Rate(json, "embd_pdrop", 0.1);
  config.attention_dropout = Rate(json, "attn_pdrop", 0.1);
  config.residual_dropout = Rate(json, "resid_pdrop", 0.1);
  // reorder_and_upcast_attn asks for attention scores in f32, which is how they always are.
}

void ReadRope(const Json& json, ModelConfig& config) {
  config.rope_theta = PositiveOr(json, "rope_theta", 10000);
  // As in transformers, the older key wins unless it is empty.
  std::optional<Json> rope = json.Find("rope_scaling");
  if (!rope || rope->members().empty()) rope = json.Find("rope_parameters");
  if (!rope) return;
  for (const auto& [key, value] : rope->members()) {
    if (value.is_object()) RefuseOption(value, "; all blocks have the same rotary positions");
  }
  config.rope_theta = PositiveOr(*rope, "rope_theta", config.rope_theta);
  Require(*rope, "partial_rotary_factor", 1);
  const std::optional<Json> type = FindAny(*rope, {"rope_type", "type"});
  if (!type) Require(*rope, "factor", 1);
  if (!type || type->AsString() == "default") return;
  if (type->AsString() != "llama3") RefuseOption(*type, "; it has default and llama3");
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const ModelConfig::RopeScaling scaling = {
      Positive((*rope)["factor"]), Positive((*rope)["low_freq_factor"]),
      Positive((*rope)["high_freq_factor"]),
      SizeOr(json.Has(kOriginal) ? json : *rope, kOriginal, config.context)};
  if (scaling.high_frequency_factor <= scaling.low_frequency_factor) {
    (*rope)["high_freq_factor"].Refuse("must be above low_freq_factor");
  }
  config.rope_scaling = scaling;
}

void ReadLlama(const Json& json, ModelConfig& config) {
  config.family = ModelConfig::Family::kLlama;
  config.context = SizeOr(json, "max_position_embeddings", 2048);
  config.width = Size(json, {"hidden_size"});
  config.mlp_width = Size(json, {"intermediate_size"});
  config.blocks = Size(json, {"num_hidden_layers"}, kMaxBlocks);
  config.heads = Size(json, {"num_attention_heads"});
  config.kv_heads = SizeOr(json, "num_key_value_heads", config.heads);
  if (config.heads % config.kv_heads != 0) {
    json["num_key_value_heads"].Refuse(fmt::format(
        "is {}, which does not divide num_attention_heads, {}", config.kv_heads, config.heads));
  }
  if (!json.Has("head_dim") && config.width % config.heads != 0) {
    json["num_attention_heads"].Refuse(
        fmt::format("is {}, which does not divide hidden_size, {}", config.heads, config.width));
  }
  config.head_dim = SizeOr(json, "head_dim", config.width / config.heads);
  if (config.head_dim % 2 != 0) {
    json.Refuse(
        fmt::format("gives head_dim {}, but rotary positions need an even one", config.head_dim));
  }
  config.activation = ReadActivation(json, "hidden_act", "silu");
  config.norm_epsilon = PositiveOr(json, "rms_norm_eps", 1e-6);
  config.tied_head = json.Get<bool>("tie_word_embeddings", false);
  config.attention_bias = json.Get<bool>("attention_bias", false);
  config.mlp_bias = json.Get<bool>("mlp_bias", false);
  config.attention_dropout = Rate(json, "attention_dropout", 0);
  Require(json, "partial_rotary_factor", 1);
  Require(json, "rope_interleaved", false);
  ReadRope(json, config);
  // As in PyTorch, a negative id counts from the end. One that names no row has nothing to keep.
  const auto padding = json.Get<int64_t>("pad_token_id", config.vocabulary);
  if (padding >= -config.vocabulary && padding < config.vocabulary) config.padding_token = padding;
}

// Options of any family that would change what the model computes.
void RefuseOtherModels(const Json& json) {
  for (const char* key : {"add_cross_attention", "is_encoder_decoder"}) Require(json, key, false);
  for (const char* key : {"quantization_config", "sliding_window", "attention_chunk_size",
                          "auto_map", "configuration_files"}) {
    Require(json, key, nullptr);
  }
  Require(json, "num_kv_shared_layers", 0);
  if (const std::optional<Json> types = json.Find("layer_types")) {
    for (const Json& type : types->items()) {
      if (type.AsString() != "full_attention") RefuseOption(type, "; it has full_attention");
    }
  }
  Require(json, "pruned_heads", Json::Object());
  Require(json, "is_causal", true);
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
  const std::string family = absl::AsciiStrToLower(json.Get<std::string>("model_type"));
  if (family != "gpt2" && family != "llama") {
    RefuseOption(json["model_type"], "; it has gpt2 and llama");
  }
  config.vocabulary = Size(json, {"vocab_size"});
  if (family == "gpt2") {
    ReadGpt2(json, config);
  } else {
    ReadLlama(json, config);
  }
  RefuseOtherModels(json);
  config.weights_file = ReadWeightsFile(json);
  config.init_deviation = PositiveOr(json, "initializer_range", 0.02);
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
