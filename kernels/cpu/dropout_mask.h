#pragma once

#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/portable/philox.h"

namespace weft::kernels {

// Dropout with probability p, over the random stream `key`.
class DropoutMask {
 public:
  DropoutMask(const simd::Draws& draws, double p, uint64_t key)
      : draws_(draws),
        key_(key),
        threshold_(DropoutThreshold(p)),
        scale_(static_cast<float>(p < 1 ? 1 / (1 - p) : 0)) {}

  // To n values at neighbouring positions. `out` may be x.
  void Apply(int64_t position, const float* x, float* out, int64_t n) const {
    draws_.dropout(key_, position, threshold_, scale_, x, out, n);
  }

 private:
  const simd::Draws& draws_;
  uint64_t key_, threshold_;
  float scale_;
};

}  // namespace weft::kernels
