#include "weft/models/families/llama_layout.h"
#include "weft/models/families/rope.h"

namespace weft::internal {
namespace {

void ReadLlama(const Json& json, ModelConfig& config) {
  ReadLlamaLayout(json, config);
  config.rope = ReadRope(json, config);
  config.attention_bias = json.Get<bool>("attention_bias", false);
  config.mlp_bias = json.Get<bool>("mlp_bias", false);
}

}  // namespace

Family LlamaFamily() { return {"llama", ReadLlama, DescribeLlamaLayout, LlamaLayoutNames()}; }

}  // namespace weft::internal
