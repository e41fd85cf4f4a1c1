#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct SameValue {
  WEFT_INLINE T operator()(T x) const { return x; }
};

template <typename To, typename From>
struct ConvertedValue {
  WEFT_INLINE To operator()(From x) const { return Convert<To>(x); }
};

// Copies `x` to `out`, converting between any dtypes. A float becomes an integer by truncation, and
// a bool by comparison with 0. Both may have any strides, and `x` broadcasts to `out`.
struct Copy {
  static constexpr std::string_view kName = "copy";

  const Tensor &x, &out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    loops.Reach(x);
    loops.Reach(out);
    const MapOperands operands(out, x);
    if (x.dtype() == out.dtype()) {
      return VisitBits(x.dtype(),
                       [&]<typename T>(T) { LaunchMap<T, T>(loops, operands, SameValue<T>{}); });
    }
    VisitDType(x.dtype(), [&]<typename From>(From) {
      VisitDType(out.dtype(), [&]<typename To>(To) {
        if constexpr (!std::is_same_v<From, To>) {
          LaunchMap<To, From>(loops, operands, ConvertedValue<To, From>{});
        }
      });
    });
  }

  bool fast_on_cpu() const {
    return x.dtype() == out.dtype() || (ComputesInF32(x.dtype()) && ComputesInF32(out.dtype()));
  }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
