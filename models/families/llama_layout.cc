#include "weft/models/families/llama_layout.h"

#include <fmt/format.h>

#include <cmath>

#include "weft/models/families/config_keys.h"
#include "weft/models/families/rope.h"

namespace weft::internal {

void ReadLlamaLayout(const Json& json, ModelConfig& config, std::string_view activation_key) {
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
  config.activation = ReadActivationOr(json, activation_key, "silu");
  config.norm_epsilon = ReadPositiveOr(json, "rms_norm_eps", 1e-6);
  config.tied_head = json.Get<bool>("tie_word_embeddings", false);
  config.attention_bias = config.mlp_bias = false;
  config.attention_dropout = ReadRateOr(json, "attention_dropout", 0);
  // As in PyTorch, a negative id counts from the end. One that names no row has nothing to keep.
  const auto padding = json.Get<int64_t>("pad_token_id", config.vocabulary);
  if (padding >= -config.vocabulary && padding < config.vocabulary) config.padding_token = padding;
}

void ReadWindows(const Json& json, ModelConfig& config,
                 const std::function<bool(int64_t block)>& slides) {
  const std::optional<Json> types = json.Find("layer_types");
  if (types && std::ssize(types->items()) != config.blocks) {
    types->Refuse(
        fmt::format("has {} entries, but num_hidden_layers is {}", types->size(), config.blocks));
  }
  const auto is_sliding = [](const Json& type) {
    if (type.AsString() != "sliding_attention" && type.AsString() != "full_attention") {
      RefuseOption(type, "; it has full_attention and sliding_attention");
    }
    return type.AsString() == "sliding_attention";
  };
  for (int64_t block = 0; block < config.blocks; ++block) {
    const bool sliding = types ? is_sliding((*types)[block]) : slides(block);
    config.windows.push_back(sliding ? ReadSize(json, {"sliding_window"}) : 0);
  }
}

ModelConfig::Experts ReadExperts(const Json& json, int64_t default_count, int64_t default_top_k) {
  const std::initializer_list<std::string_view> keys = {"num_local_experts", "num_experts"};
  ModelConfig::Experts experts;
  experts.count = FindAny(json, keys) ? ReadSize(json, keys, kMaxExperts) : default_count;
  experts.top_k = ReadSizeOr(json, "num_experts_per_tok", default_top_k);
  if (experts.top_k > experts.count) {
    json.Refuse(fmt::format("sends each token to {} experts (num_experts_per_tok), but has only {}",
                            experts.top_k, experts.count));
  }
  return experts;
}

DecoderDescription DescribeLlamaLayout(const ModelConfig& config) {
  const ProjectionDescription heads = {.bias = config.attention_bias,
                                       .deviation = config.init_deviation};
  const ProjectionDescription mlp = {.bias = config.mlp_bias, .deviation = config.init_deviation};
  DecoderDescription decoder = {.final_norm = NormKind::kRmsNorm, .logit_cap = config.logit_cap};
  for (int64_t block = 0; block < config.blocks; ++block) {
    const int64_t window = config.WindowOf(block);
    const ModelConfig::Rope rope =
        window > 0 ? config.window_rope.value_or(config.rope) : config.rope;
    const double factor = rope.scaling ? rope.scaling->attention_factor : 1;
    const double scale = config.attention_scale.value_or(1 / std::sqrt(config.head_dim));
    decoder.blocks.push_back(
        {NormKind::kRmsNorm,
         {.in = heads,
          .out = heads,
          .rotary_frequencies = RopeFrequencies(rope, config.head_dim),
          .scale = scale * factor * factor,
          .window = window},
         {.gated = true, .in = mlp, .out = mlp, .routed = config.HasExperts(block)}});
  }
  return decoder;
}

FileNames LlamaLayoutNames(decltype(FileNames::paths) own_paths) {
  FileNames names = {.prefix = "model.",
                     .paths = {{"embedding.tokens", "embed_tokens"},
                               {"blocks.#.attention_norm", "layers.#.input_layernorm"},
                               {"blocks.#.attention.query", "layers.#.self_attn.q_proj"},
                               {"blocks.#.attention.key", "layers.#.self_attn.k_proj"},
                               {"blocks.#.attention.value", "layers.#.self_attn.v_proj"},
                               {"blocks.#.attention.out", "layers.#.self_attn.o_proj"},
                               {"blocks.#.attention.query_norm", "layers.#.self_attn.q_norm"},
                               {"blocks.#.attention.key_norm", "layers.#.self_attn.k_norm"},
                               {"blocks.#.mlp_norm", "layers.#.post_attention_layernorm"},
                               {"blocks.#.mlp.gate", "layers.#.mlp.gate_proj"},
                               {"blocks.#.mlp.up", "layers.#.mlp.up_proj"},
                               {"blocks.#.mlp.down", "layers.#.mlp.down_proj"},
                               {"head.norm", "norm"}},
                     .ignored = {"layers.#.self_attn.rotary_emb.inv_freq", "rotary_emb.inv_freq"}};
  names.paths.insert(names.paths.begin(), own_paths.begin(), own_paths.end());
  return names;
}

}  // namespace weft::internal
