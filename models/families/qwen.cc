#include <algorithm>

#include "weft/models/families/config_keys.h"
#include "weft/models/families/llama_layout.h"
#include "weft/models/families/rope.h"

namespace weft::internal {
namespace {

void ReadQwen2(const Json& json, ModelConfig& config) {
  ReadLlamaLayout(json, config);
  config.rope = ReadRope(json, config);
  const bool slides = json.Get<bool>("use_sliding_window", false) && json.Has("sliding_window");
  const auto first = json.Get<int64_t>("max_window_layers", 28);
  ReadWindows(json, config, [&](int64_t block) { return slides && block >= first; });
  if (!slides && std::ranges::max(config.windows) > 0) {
    json["layer_types"].Refuse("has sliding_attention, but use_sliding_window is not true");
  }
}

DecoderDescription DescribeQwen2(const ModelConfig& config) {
  DecoderDescription decoder = DescribeLlamaLayout(config);
  for (BlockDescription& block : decoder.blocks) block.attention.in.bias = true;
  return decoder;
}

void ReadQwen3(const Json& json, ModelConfig& config) {
  ReadQwen2(json, config);
  config.attention_bias = json.Get<bool>("attention_bias", false);
}

DecoderDescription DescribeQwen3(const ModelConfig& config) {
  DecoderDescription decoder = DescribeLlamaLayout(config);
  for (BlockDescription& block : decoder.blocks) block.attention.query_key_norm = block.norm;
  return decoder;
}

// Unlike Qwen3, it gives a window to all blocks or to none.
void ReadQwen3Moe(const Json& json, ModelConfig& config) {
  ReadLlamaLayout(json, config);
  config.rope = ReadRope(json, config);
  config.attention_bias = json.Get<bool>("attention_bias", false);
  const bool slides = json.Get<bool>("use_sliding_window", false) && json.Has("sliding_window");
  config.windows = {slides ? ReadSize(json, {"sliding_window"}) : 0};

  ModelConfig::Experts& experts = config.experts.emplace(ReadExperts(json, 128, 8));
  experts.mlp_width = ReadSize(json, {"moe_intermediate_size"});
  experts.normalize = json.Get<bool>("norm_topk_prob", false);
  const int64_t step = ReadSizeOr(json, "decoder_sparse_step", 1);
  const auto dense = json.Get<std::vector<int64_t>>("mlp_only_layers", {});
  for (int64_t block = 0; block < config.blocks; ++block) {
    experts.dense.push_back((block + 1) % step != 0 || std::ranges::count(dense, block) > 0);
  }
}

}  // namespace

Family Qwen2Family() {
  return {
      "qwen2", ReadQwen2, DescribeQwen2, LlamaLayoutNames(),
      R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096})"};
}

Family Qwen3Family() {
  return {"qwen3", ReadQwen3, DescribeQwen3, LlamaLayoutNames(),
          R"({"num_key_value_heads": 32, "max_position_embeddings": 32768, "sliding_window": 4096,
              "head_dim": 128})"};
}

Family Qwen3MoeFamily() {
  return {
      "qwen3_moe", ReadQwen3Moe, DescribeQwen3,
      LlamaLayoutNames({{"blocks.#.moe.router", "layers.#.mlp.gate"},
                        {"blocks.#.moe.gate", "layers.#.mlp.experts.*.gate_proj.weight"},
                        {"blocks.#.moe.up", "layers.#.mlp.experts.*.up_proj.weight"},
                        {"blocks.#.moe.down", "layers.#.mlp.experts.*.down_proj.weight"}}),
      R"({"num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096})"};
}

}  // namespace weft::internal
