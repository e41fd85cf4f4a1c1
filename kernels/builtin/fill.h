#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct ConstantValue {
  T value;
  WEFT_INLINE T operator()() const { return value; }
};

// Sets every element of `out`, which may have any strides.
struct Fill {
  static constexpr std::string_view kName = "fill";

  Scalar value;
  const Tensor& out;

  Cost cost() const { return OnePassOver(out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitBits(out.dtype(), [&]<typename Bits>(Bits bits) {
      VisitDType(out.dtype(), [&]<typename T>(T) {
        if constexpr (sizeof(T) == sizeof(Bits))
          bits = internal::BitCast<Bits>(FromScalar<T>(value));
      });
      LaunchMap<Bits>(loops, MapOperands(out), ConstantValue<Bits>{bits});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(out.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
