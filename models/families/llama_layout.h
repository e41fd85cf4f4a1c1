#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "weft/models/families/family.h"

// Most families are Llama with a few changes. They start from these functions.
namespace weft::internal {

// Reads the sizes, the activation, the norms' epsilon, dropout, the tied head and the padding
// token. The model gets no biases and no windows.
void ReadLlamaLayout(const Json& json, ModelConfig& config,
                     std::string_view activation_key = "hidden_act");

// Gives `sliding_window` to the blocks that `layer_types` names. If the config has no such list,
// `slides` says which blocks those are.
void ReadWindows(const Json& json, ModelConfig& config,
                 const std::function<bool(int64_t block)>& slides);

// Reads how many experts there are, and how many of them a token goes to.
ModelConfig::Experts ReadExperts(const Json& json, int64_t default_count, int64_t default_top_k);

// RMS norms, rotary positions, grouped queries and a gated MLP, with the config's windows and
// experts.
DecoderDescription DescribeLlamaLayout(const ModelConfig& config);

// `own_paths` take precedence over Llama's.
FileNames LlamaLayoutNames(decltype(FileNames::paths) own_paths = {});

}  // namespace weft::internal
