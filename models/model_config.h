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
  // How rotary positions are stretched over a longer context than the model first learned.
  struct RopeScaling {
    // kLinear slows every wave by `factor`. The other two slow the waves that make fewer than
    // `few_turns` in the original context, keep those that make more than `many_turns`, and blend
    // those between.
    enum class Kind : uint8_t { kLinear, kLlama3, kYarn };

    Kind kind;
    double factor = 1, few_turns = 0, many_turns = 0;
    int64_t original_context = 0;
    double attention_factor = 1;  // It multiplies both queries and keys.
    bool truncate = true;         // YaRN's blend begins and ends at whole pairs.
  };
  struct Rope {
    double theta = 10000;
    std::optional<RopeScaling> scaling;
  };
  // A mixture of experts, which takes the place of a block's MLP.
  struct Experts {
    int64_t count = 0, top_k = 0;
    int64_t mlp_width = 0;    // Of one expert.
    bool normalize = true;    // Whether a token's gates add up to 1.
    std::vector<bool> dense;  // By block: whether it keeps its MLP. It may be empty.
  };

  // From a config.json, a model folder or a hub name. No weights are read or fetched. An option
  // that weft does not implement is refused by name.
  static ModelConfig Load(const std::string& model);
  // From the text of a config.json; `source` names it in messages.
  static ModelConfig Parse(std::string text, std::string_view source = "config.json");
  // The config of a published model, by a name of PresetNames in any letter case. It is empty for
  // any other name.
  static std::optional<ModelConfig> Preset(std::string_view name);
  static std::vector<std::string> PresetNames();

  // Sets all three rates. Every family but GPT-2 has only the attention's.
  void SetDropout(double rate);
  // How many keys a query of this block sees, its own included. 0 means all.
  int64_t WindowOf(int64_t block) const {
    return windows.empty() ? 0 : windows[block % std::ssize(windows)];
  }
  bool HasExperts(int64_t block) const {
    return experts && (block >= std::ssize(experts->dense) || !experts->dense[block]);
  }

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
  bool scale_attention = true;            // By 1 / sqrt(head_dim).
  bool scale_attention_by_block = false;  // Also by 1 / (the block's number, from 1).
  std::optional<double> attention_scale;  // If set, it replaces 1 / sqrt(head_dim).
  std::vector<int64_t> windows;           // See WindowOf.
  Rope rope;
  std::optional<Rope> window_rope;  // If set, the blocks with a window use it instead.
  std::optional<double> logit_cap;  // The logits are squeezed below it with a tanh.
  double embedding_dropout = 0, attention_dropout = 0, residual_dropout = 0;
  double init_deviation = 0.02;
  std::optional<DType> dtype;  // That of the stored weights, if the config names a float dtype.
  std::vector<int64_t> end_tokens;
  std::optional<int64_t> padding_token;  // Its embedding gets no gradient from the lookup.
  std::string weights_file;              // A safetensors file or index, if not the usual one.
  // The text that it was read from, to be saved beside new weights.
  std::string json;
  std::optional<Experts> experts;
};

}  // namespace weft
