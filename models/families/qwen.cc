#include <algorithm>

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

}  // namespace weft::internal
