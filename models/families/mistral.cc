#include "weft/models/families/llama_layout.h"
#include "weft/models/families/rope.h"

namespace weft::internal {
namespace {

void ReadMistral(const Json& json, ModelConfig& config) {
  ReadLlamaLayout(json, config);
  config.rope = ReadRope(json, config);
  ReadWindows(json, config, [&](int64_t) { return json.Has("sliding_window"); });
}

}  // namespace

Family MistralFamily() {
  return {
      "mistral", ReadMistral, DescribeLlamaLayout, LlamaLayoutNames(),
      R"({"num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096})"};
}

}  // namespace weft::internal
