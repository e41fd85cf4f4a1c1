#pragma once

#include "weft/kernels/exact/rounding.h"

namespace weft::kernels {

template <typename T>
struct CanonicalValue {
  WEFT_INLINE T operator()(T x) const { return RoundResult<T>(Widen(x) == 0 ? 0 : Widen(x)); }
};

// Copies floats, and makes -0 into 0 and all NaNs into one. A maximum, or a value that one rank
// picked and the others added zeros to, can differ between meshes in only these two ways. `out` may
// be `x`.
struct Canonicalize {
  static constexpr std::string_view kName = "exact_canonicalize";
  const Tensor &x, &out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchMap<T, T>(loops, MapOperands(out, x), CanonicalValue<T>{});
    });
  }
};

}  // namespace weft::kernels
