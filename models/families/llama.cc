#include <fmt/format.h>

#include "weft/models/families/config_keys.h"
#include "weft/models/families/family.h"
#include "weft/models/families/rope.h"

namespace weft::internal {
namespace {

void ReadLlama(const Json& json, ModelConfig& config) {
  config.context = ReadSizeOr(json, "max_position_embeddings", 2048);
  config.width = ReadSize(json, {"hidden_size"});
  config.mlp_width = ReadSize(json, {"intermediate_size"});
  config.blocks = ReadSize(json, {"num_hidden_layers"}, kMaxBlocks);
  config.heads = ReadSize(json, {"num_attention_heads"});
  config.kv_heads = ReadSizeOr(json, "num_key_value_heads", config.heads);
  if (config.heads % config.kv_heads != 0) {
    json["num_key_value_heads"].Refuse(fmt::format(
        "is {}, which does not divide num_attention_heads, {}", config.kv_heads, config.heads));
  }
  if (!json.Has("head_dim") && config.width % config.heads != 0) {
    json["num_attention_heads"].Refuse(
        fmt::format("is {}, which does not divide hidden_size, {}", config.heads, config.width));
  }
  config.head_dim = ReadSizeOr(json, "head_dim", config.width / config.heads);
  config.activation = ReadActivationOr(json, "hidden_act", "silu");
  config.norm_epsilon = ReadPositiveOr(json, "rms_norm_eps", 1e-6);
  config.tied_head = json.Get<bool>("tie_word_embeddings", false);
  config.attention_bias = json.Get<bool>("attention_bias", false);
  config.mlp_bias = json.Get<bool>("mlp_bias", false);
  config.attention_dropout = ReadRateOr(json, "attention_dropout", 0);
  ReadRope(json, config);
  // As in PyTorch, a negative id counts from the end. One that names no row has nothing to keep.
  const auto padding = json.Get<int64_t>("pad_token_id", config.vocabulary);
  if (padding >= -config.vocabulary && padding < config.vocabulary) config.padding_token = padding;
}

DecoderDescription DescribeLlama(const ModelConfig& config) {
  const ProjectionDescription heads = {.bias = config.attention_bias,
                                       .deviation = config.init_deviation};
  const ProjectionDescription mlp = {.bias = config.mlp_bias, .deviation = config.init_deviation};
  const BlockDescription block = {
      NormKind::kRmsNorm,
      {.in = heads, .out = heads, .rotary_frequencies = RopeFrequencies(config)},
      {.gated = true, .in = mlp, .out = mlp}};
  return {.blocks = std::vector(config.blocks, block), .final_norm = NormKind::kRmsNorm};
}

}  // namespace

Family LlamaFamily() {
  return {"llama",
          ReadLlama,
          DescribeLlama,
          {.prefix = "model.",
           .paths = {{"embedding.tokens", "embed_tokens"},
                     {"blocks.#.attention_norm", "layers.#.input_layernorm"},
                     {"blocks.#.attention.query", "layers.#.self_attn.q_proj"},
                     {"blocks.#.attention.key", "layers.#.self_attn.k_proj"},
                     {"blocks.#.attention.value", "layers.#.self_attn.v_proj"},
                     {"blocks.#.attention.out", "layers.#.self_attn.o_proj"},
                     {"blocks.#.mlp_norm", "layers.#.post_attention_layernorm"},
                     {"blocks.#.mlp.gate", "layers.#.mlp.gate_proj"},
                     {"blocks.#.mlp.up", "layers.#.mlp.up_proj"},
                     {"blocks.#.mlp.down", "layers.#.mlp.down_proj"},
                     {"head.norm", "norm"}},
           .ignored = {"layers.#.self_attn.rotary_emb.inv_freq", "rotary_emb.inv_freq"}}};
}

}  // namespace weft::internal
