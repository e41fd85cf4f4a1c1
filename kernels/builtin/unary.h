#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <UnaryFn kFn, typename T>
struct UnaryValue {
  WEFT_INLINE T operator()(T x) const { return Round<T>(Evaluate<kFn>(Widen(x))); }
};

// Computes out = fn(x). Both may have any strides, `x` broadcasts to `out`, and `out` may be `x`.
struct Unary {
  static constexpr std::string_view kName = "unary";

  UnaryFn fn;
  const Tensor &x, &out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const MapOperands operands(out, x);
    VisitNumber(x.dtype(), [&]<typename T>(T) {
      constexpr UnaryFn kLast = kIsFloat<T> ? UnaryFn::kSilu : UnaryFn::kRelu;
      const bool known = VisitEnum<UnaryFn::kNeg, kLast>(fn, [&](auto constant) {
        LaunchMap<T, T>(loops, operands, UnaryValue<decltype(constant)::value, T>{});
      });
      if (!known) FailDType(x.dtype());
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
