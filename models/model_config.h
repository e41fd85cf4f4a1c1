#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/dtype.h"

namespace weft {

// What a Hugging Face config.json says about a language model, under one set of names.
struct ModelConfig {
  enum class Activation : uint8_t { kGelu, kGeluTanh, kRelu, kSilu };
  // Llama 3's: slows the long waves by `factor`, keeps the short ones, and blends those between.
  struct RopeScaling {
    double factor, low_frequency_factor, high_frequency_factor;
    int64_t original_context;
  };

  // From a config.json, a model folder or a hub name. No weights are read or fetched. An option
  // that weft does not implement is refused by name.
  static ModelConfig Load(const std::string& model);
  // From the text of a config.json; `source` names it in messages.
  static ModelConfig Parse(std::string text, std::string_view source = "config.json");
  // gpt2, llama3-8b, llama3-70b or llama3-405b, in any letter case; empty for any other name.
  static std::optional<ModelConfig> Preset(std::string_view name);

  // Sets all three rates. Llama has only the attention's.
  void SetDropout(double rate);

  std::string family = "gpt2";  // The config's model_type, in lower case.
  int64_t vocabulary = 0;
  int64_t context = 0;  // The most positions.
  int64_t width = 0, mlp_width = 0;
  int64_t blocks = 0;
  int64_t heads = 0, kv_heads = 0, head_dim = 0;
  Activation activation = Activation::kGeluTanh;
  double norm_epsilon = 1e-5;
  bool tied_head = true;
  bool attention_bias = true, mlp_bias = true;
  bool scale_attention = true;            // By 1 / sqrt(head_dim),
  bool scale_attention_by_block = false;  // and by 1 / (the block's number, from 1).
  double rope_theta = 10000;
  std::optional<RopeScaling> rope_scaling;
  double embedding_dropout = 0, attention_dropout = 0, residual_dropout = 0;
  double init_deviation = 0.02;
  std::optional<DType> dtype;  // That of the stored weights, if the config names a float dtype.
  std::vector<int64_t> end_tokens;
  std::optional<int64_t> padding_token;  // Llama's: its embedding gets no gradient from the lookup.
  std::string weights_file;              // A safetensors file or index, if not the usual one.
  // The text that it was read from, to be saved beside new weights.
  std::string json;
};

}  // namespace weft
