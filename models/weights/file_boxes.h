#pragma once

#include <map>
#include <string>

#include "weft/dtensor/nn/module.h"
#include "weft/io/safetensors.h"

// How parameters lie in weight files.
namespace weft::internal {

// A box that must be converted, or go to a GPU, is read in pieces of about this size.
inline constexpr int64_t kWeightPieceBytes = 1 << 20;

// Files hold a Linear's weight as a matrix and its bias as a vector. The key is the parameter's
// name.
std::map<std::string, Shape> FlatShapes(nn::Module& model);

// Fills `shard` with the `box` of a file's tensor that is seen as `shape`. Throws if a finite value
// would become infinite.
void ReadBox(const SafetensorsFolder& files, const SafetensorsEntry& entry, const Shape& shape,
             const Box& box, const Tensor& shard);

}  // namespace weft::internal
