#include <fmt/format.h>

#include <cmath>

#include "weft/models/families/config_keys.h"
#include "weft/models/families/family.h"

namespace weft::internal {
namespace {

void ReadGpt2(const Json& json, ModelConfig& config) {
  config.context = ReadSize(json, {"n_positions", "max_position_embeddings"});
  config.width = ReadSize(json, {"n_embd", "hidden_size"});
  config.mlp_width = ReadSizeOr(json, "n_inner", 4 * config.width);
  config.blocks = ReadSize(json, {"n_layer", "num_hidden_layers"}, kMaxBlocks);
  config.heads = config.kv_heads = ReadSize(json, {"n_head", "num_attention_heads"});
  if (config.width % config.heads != 0) {
    json.Refuse(
        fmt::format("has n_embd {}, which n_head {} does not divide", config.width, config.heads));
  }
  config.head_dim = config.width / config.heads;
  config.activation = ReadActivationOr(json, "activation_function", "gelu_new");
  config.norm_epsilon = ReadPositiveOr(json, "layer_norm_epsilon", 1e-5);
  config.tied_head = json.Get<bool>("tie_word_embeddings", true);
  config.scale_attention = json.Get<bool>("scale_attn_weights", true);
  config.scale_attention_by_block = json.Get<bool>("scale_attn_by_inverse_layer_idx", false);
  config.embedding_dropout = ReadRateOr(json, "embd_pdrop", 0.1);
  config.attention_dropout = ReadRateOr(json, "attn_pdrop", 0.1);
  config.residual_dropout = ReadRateOr(json, "resid_pdrop", 0.1);
  // reorder_and_upcast_attn asks for attention scores in f32, which is how they always are.
}

DecoderDescription DescribeGpt2(const ModelConfig& config) {
  const ProjectionDescription in = {
      .bias = true, .inputs_first = true, .deviation = config.init_deviation};
  // Projections that add to the residual stream start smaller, so that its variance does not grow
  // with the depth.
  ProjectionDescription out = in;
  out.deviation /= std::sqrt(2 * config.blocks);
  const double dropout = config.residual_dropout;
  DecoderDescription decoder = {
      .embedding = {.learned_positions = true, .dropout = config.embedding_dropout},
      .final_norm = NormKind::kLayerNorm};
  for (int64_t number = 1; number <= config.blocks; ++number) {
    const double scale = (config.scale_attention ? 1 / std::sqrt(config.head_dim) : 1) /
                         (config.scale_attention_by_block ? static_cast<double>(number) : 1);
    decoder.blocks.push_back(
        {NormKind::kLayerNorm,
         {.fused = true, .in = in, .out = out, .scale = scale, .output_dropout = dropout},
         {.in = in, .out = out, .output_dropout = dropout}});
  }
  return decoder;
}

}  // namespace

Family Gpt2Family() {
  return {"gpt2",
          ReadGpt2,
          DescribeGpt2,
          {.prefix = "transformer.",
           .paths = {{"embedding.tokens", "wte"},
                     {"embedding.positions", "wpe.weight"},
                     {"blocks.#.attention_norm", "h.#.ln_1"},
                     {"blocks.#.attention.qkv", "h.#.attn.c_attn"},
                     {"blocks.#.attention.out", "h.#.attn.c_proj"},
                     {"blocks.#.mlp_norm", "h.#.ln_2"},
                     {"blocks.#.mlp.up", "h.#.mlp.c_fc"},
                     {"blocks.#.mlp.down", "h.#.mlp.c_proj"},
                     {"head.norm", "ln_f"}},
           .ignored = {"h.#.attn.bias", "h.#.attn.masked_bias"}}};
}

}  // namespace weft::internal
