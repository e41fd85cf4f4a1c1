#pragma once

#include <vector>

#include "weft/io/json.h"
#include "weft/models/model_config.h"

// Rotary position embeddings, which several families share.
namespace weft::internal {

// For these two, the config's context and head size must have been read. The first is for a family
// whose blocks all turn alike.
ModelConfig::Rope ReadRope(const Json& json, const ModelConfig& config);
// The second sets both `rope` and `window_rope`.
void ReadRopeOfEachLayerType(const Json& json, ModelConfig& config);

// The angle by which each pair of a head's elements turns from one position to the next.
std::vector<double> RopeFrequencies(const ModelConfig::Rope& rope, int64_t head_dim);

}  // namespace weft::internal
