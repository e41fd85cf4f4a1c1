#pragma once

#include <cstdint>
#include <string>

#include "weft/io/safetensors.h"

namespace weft::internal {

// A short text by which processes compare their copies of a model folder's weights. It does not
// depend on the folder's path, nor on how the tensors are spread over files.
//
// It covers every tensor's name, dtype and shape. Weights of up to `whole_bytes` are read whole.
// Of larger ones, each tensor gives four evenly spaced runs of 4,096 elements, with its first and
// last: that tells a fine-tuned or half-copied model, but can miss an edit of a few weights.
std::string WeightsIdentity(const SafetensorsFolder& files, int64_t whole_bytes = int64_t{1} << 30);

}  // namespace weft::internal
