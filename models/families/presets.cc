#include <absl/strings/match.h>
#include <fmt/format.h>

#include <string>
#include <utility>
#include <vector>

#include "weft/models/model_config.h"

namespace weft {
namespace {

std::string Llama3(int width, int mlp_width, int blocks, int heads) {
  return fmt::format(
      R"({{"model_type": "llama", "vocab_size": 128256, "max_position_embeddings": 131072,
  "hidden_size": {}, "intermediate_size": {}, "num_hidden_layers": {}, "num_attention_heads": {},
  "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "eos_token_id": 128001, "rope_theta": 500000,
  "rope_scaling": {{"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
    "high_freq_factor": 4, "original_max_position_embeddings": 8192}}}})",
      width, mlp_width, blocks, heads);
}

// Each has its name and its config.json.
std::vector<std::pair<std::string, std::string>> Presets() {
  return {
      {"gpt2", R"({"model_type": "gpt2", "vocab_size": 50257, "n_positions": 1024, "n_embd": 768,
  "n_layer": 12, "n_head": 12, "eos_token_id": 50256})"},
      {"llama3-8b", Llama3(4096, 14336, 32, 32)},
      {"llama3-70b", Llama3(8192, 28672, 80, 64)},
      {"llama3-405b", Llama3(16384, 53248, 126, 128)},
      {"mistral-7b", R"({"model_type": "mistral", "vocab_size": 32000, "hidden_size": 4096,
  "max_position_embeddings": 32768, "intermediate_size": 14336, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "eos_token_id": 2,
  "sliding_window": 4096})"},
      {"mixtral-8x7b", R"({"model_type": "mixtral", "vocab_size": 32000, "hidden_size": 4096,
  "max_position_embeddings": 32768, "intermediate_size": 14336, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "num_local_experts": 8,
  "num_experts_per_tok": 2, "eos_token_id": 2})"},
      {"qwen3-32b", R"({"model_type": "qwen3", "vocab_size": 151936, "hidden_size": 5120,
  "max_position_embeddings": 40960, "intermediate_size": 25600, "num_hidden_layers": 64,
  "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 1000000,
  "eos_token_id": 151645})"},
      {"qwen3-235b", R"({"model_type": "qwen3_moe", "vocab_size": 151936, "hidden_size": 4096,
  "max_position_embeddings": 40960, "intermediate_size": 12288, "num_hidden_layers": 94,
  "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128, "rope_theta": 1000000,
  "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536,
  "norm_topk_prob": true, "eos_token_id": 151645})"},
  };
}

}  // namespace

std::optional<ModelConfig> ModelConfig::Preset(std::string_view name) {
  for (auto& [preset, json] : Presets()) {
    if (absl::EqualsIgnoreCase(name, preset)) return Parse(std::move(json));
  }
  return std::nullopt;
}

std::vector<std::string> ModelConfig::PresetNames() {
  std::vector<std::string> names;
  for (auto& [name, json] : Presets()) names.push_back(std::move(name));
  return names;
}

}  // namespace weft
