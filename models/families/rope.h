#pragma once

#include <vector>

#include "weft/io/json.h"
#include "weft/models/model_config.h"

// Rotary position embeddings, which several families share.
namespace weft::internal {

// The config's context and head size must have been read.
void ReadRope(const Json& json, ModelConfig& config);

// The angle by which each pair of a head's elements turns from one position to the next.
std::vector<double> RopeFrequencies(const ModelConfig& config);

}  // namespace weft::internal
