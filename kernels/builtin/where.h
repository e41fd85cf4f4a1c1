#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct ChosenValue {
  WEFT_INLINE T operator()(bool condition, T a, T b) const { return condition ? a : b; }
};

// Computes out = condition ? a : b. All may have any strides, the inputs broadcast to `out`, and
// `out` may be an input.
struct Where {
  static constexpr std::string_view kName = "where";

  const Tensor &condition, &a, &b, &out;

  Cost cost() const { return OnePassOver(condition, a, b, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitBits(out.dtype(), [&]<typename T>(T) {
      LaunchMap<T, bool, T, T>(loops, MapOperands(out, condition, a, b), ChosenValue<T>{});
    });
  }
};

}  // namespace weft::kernels
