#pragma once

#include "weft/kernels/kernel.h"

namespace consumer {

struct CubeOf {
  WEFT_INLINE float operator()(float x) const { return x * x * x; }
};

// Computes out = x^3 for f32 tensors with any strides.
struct CubeKernel {
  static constexpr std::string_view kName = "cube";

  const weft::Tensor &x, &out;

  weft::kernels::Cost cost() const { return weft::kernels::OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    weft::kernels::LaunchMap<float, float>(loops, weft::kernels::MapOperands(out, x), CubeOf{});
  }
};

}  // namespace consumer
