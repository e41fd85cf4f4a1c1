#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

// The element-wise functions of floats that are used less than those of UnaryFn. They share one
// loop for each dtype and choose inside it, which keeps the GPU's code small.
enum class SpecialFn : uint8_t {
  kLog1p,
  kExpm1,
  kErf,
  kFloor,
  kRound,  // A half goes to the even neighbour.
  // This is log(1 + exp(beta x)) / beta, or x where beta x exceeds the threshold.
  kSoftplus,
  kSoftplusSlope,  // This is the derivative of kSoftplus.
};

template <typename T>
struct SpecialValue {
  using W = Wide<T>;

  SpecialFn fn;
  W beta, threshold;

  WEFT_INLINE T operator()(T x) const { return Round<T>(Of(Widen(x))); }

  WEFT_INLINE W Of(W x) const {
    switch (fn) {
      case SpecialFn::kLog1p:
        return std::log1p(x);
      case SpecialFn::kExpm1:
        return std::expm1(x);
      case SpecialFn::kErf:
        return std::erf(x);
      case SpecialFn::kFloor:
        return std::floor(x);
      case SpecialFn::kRound:
        return std::rint(x);
      case SpecialFn::kSoftplus:
      case SpecialFn::kSoftplusSlope:
        break;
    }
    const W z = beta * x;
    if (z > threshold) return fn == SpecialFn::kSoftplus ? x : 1;
    // The exponent is never positive, so nothing overflows, whatever the threshold is.
    const W small = std::exp(-std::fabs(z));
    if (fn == SpecialFn::kSoftplusSlope) return (z < 0 ? small : 1) / (1 + small);
    return (z > 0 ? x : 0) + std::log1p(small) / beta;
  }
};

// Computes out = fn(x). Both may have any strides, `x` broadcasts to `out`, and `out` may be `x`.
struct Special {
  static constexpr std::string_view kName = "special";

  SpecialFn fn;
  const Tensor &x, &out;
  double beta = 1, threshold = 20;  // Only softplus and its slope read these.

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchMap<T, T>(
          loops, MapOperands(out, x),
          SpecialValue<T>{fn, static_cast<Wide<T>>(beta), static_cast<Wide<T>>(threshold)});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()) && fn != SpecialFn::kErf; }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
