#pragma once

#include <cstdint>

#include "weft/kernels/tensor.h"

namespace weft::internal {

// Cuts a shape into boxes of at most `limit` elements that follow each other in row-major order.
// The cuts depend on nothing else, so ranks whose strides differ still agree on them.
class Tiling {
 public:
  Tiling(const Shape& shape, int64_t limit);

  // An empty shape has no tiles.
  int64_t count() const { return count_; }
  // Returns tile `i` of a tensor of this shape.
  Tensor Tile(const Tensor& tensor, int64_t i) const;

 private:
  int dim_ = 0;          // A tile has size 1 before this dim, and is whole after it.
  int64_t step_ = 0;     // This is a tile's length in that dim.
  int64_t per_dim_ = 1;  // This many tiles cover that dim.
  int64_t count_ = 0;
};

}  // namespace weft::internal
