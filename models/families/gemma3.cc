#include <cmath>

#include "weft/models/families/config_keys.h"
#include "weft/models/families/llama_layout.h"
#include "weft/models/families/rope.h"

namespace weft::internal {
namespace {

void ReadGemma3(const Json& json, ModelConfig& config) {
  ReadLlamaLayout(json, config, "hidden_activation");
  const int64_t period = ReadSizeOr(json, "sliding_window_pattern", 6);
  ReadWindows(json, config, [&](int64_t block) { return (block + 1) % period != 0; });
  ReadRopeOfEachLayerType(json, config);
  config.attention_bias = json.Get<bool>("attention_bias", false);
  config.attention_scale = 1 / std::sqrt(ReadPositive(json["query_pre_attn_scalar"]));
  if (const auto cap = json.Find("final_logit_softcapping")) config.logit_cap = ReadPositive(*cap);
  RequireNeutral(json, "attn_logit_softcapping", nullptr);
  RequireNeutral(json, "use_bidirectional_attention", false);
}

DecoderDescription DescribeGemma3(const ModelConfig& config) {
  DecoderDescription decoder = DescribeLlamaLayout(config);
  decoder.embedding.multiplier = std::sqrt(config.width);
  decoder.final_norm = NormKind::kOffsetRmsNorm;
  for (BlockDescription& block : decoder.blocks) {
    block.attention.query_key_norm = block.norm = NormKind::kOffsetRmsNorm;
    block.output_norms = true;
  }
  return decoder;
}

}  // namespace

Family Gemma3Family() {
  return {"gemma3_text", ReadGemma3, DescribeGemma3,
          LlamaLayoutNames({{"blocks.#.attention_output_norm", "layers.#.post_attention_layernorm"},
                            {"blocks.#.mlp_norm", "layers.#.pre_feedforward_layernorm"},
                            {"blocks.#.mlp_output_norm", "layers.#.post_feedforward_layernorm"}}),
          R"({"num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
              "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
              "pad_token_id": 0, "query_pre_attn_scalar": 256, "sliding_window": 4096,
              "rope_theta": 1000000, "rope_local_base_freq": 10000})"};
}

}  // namespace weft::internal
