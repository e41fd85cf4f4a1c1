#include "weft/models/families/config_keys.h"
#include "weft/models/families/llama_layout.h"
#include "weft/models/families/rope.h"

namespace weft::internal {
namespace {

void ReadMistral(const Json& json, ModelConfig& config) {
  ReadLlamaLayout(json, config);
  config.rope = ReadRope(json, config);
  ReadWindows(json, config, [&](int64_t) { return json.Has("sliding_window"); });
}

void ReadMixtral(const Json& json, ModelConfig& config) {
  ReadMistral(json, config);
  if (json.Get<double>("router_jitter_noise", 0) != 0) RefuseOption(json["router_jitter_noise"]);
  config.experts = ReadExperts(json, 8, 2);
  config.experts->mlp_width = config.mlp_width;
}

}  // namespace

Family MistralFamily() {
  return {
      "mistral", ReadMistral, DescribeLlamaLayout, LlamaLayoutNames(),
      R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})"};
}

Family MixtralFamily() {
  return {"mixtral", ReadMixtral, DescribeLlamaLayout,
          LlamaLayoutNames({{"blocks.#.moe.router", "layers.#.block_sparse_moe.gate"},
                            {"blocks.#.moe.gate", "layers.#.block_sparse_moe.experts.*.w1.weight"},
                            {"blocks.#.moe.down", "layers.#.block_sparse_moe.experts.*.w2.weight"},
                            {"blocks.#.moe.up", "layers.#.block_sparse_moe.experts.*.w3.weight"}}),
          R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
              "rope_theta": 1000000})"};
}

}  // namespace weft::internal
