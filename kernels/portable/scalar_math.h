#pragma once

#include <cmath>
#include <numbers>

#include "weft/kernels/kernel_args.h"
#include "weft/kernels/portable/element.h"

// What each element-wise function means, on Wide values.
namespace weft::kernels {

// Integers wrap around, which only unsigned arithmetic may do.
template <typename W>
WEFT_INLINE W Plus(W a, W b) {
  if constexpr (kIsFloat<W>) {
    return a + b;
  } else if constexpr (kIsBool<W>) {
    return a || b;
  } else {
    using U = std::make_unsigned_t<W>;
    return static_cast<W>(static_cast<U>(a) + static_cast<U>(b));
  }
}

template <typename W>
WEFT_INLINE W Times(W a, W b) {
  if constexpr (kIsFloat<W>) {
    return a * b;
  } else if constexpr (kIsBool<W>) {
    return a && b;
  } else {
    using U = std::make_unsigned_t<W>;
    return static_cast<W>(static_cast<U>(a) * static_cast<U>(b));
  }
}

template <typename W>
WEFT_INLINE W Negated(W x) {
  if constexpr (kIsFloat<W>) {
    return -x;
  } else {
    return Times(x, W{-1});
  }
}

template <typename W>
WEFT_INLINE W Larger(W a, W b) {
  return a > b || IsNan(a) ? a : b;
}

template <typename W>
WEFT_INLINE W Smaller(W a, W b) {
  return a < b || IsNan(a) ? a : b;
}

template <typename W>
WEFT_INLINE W Power(W base, W exponent) {
  if constexpr (kIsFloat<W>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else if constexpr (kIsBool<W>) {
    return base || !exponent;
  } else {
    if (exponent < 0) {
      if (base != 1 && base != -1) return 0;
      return exponent % 2 == 0 ? 1 : base;
    }
    W result = 1;
    for (; exponent != 0; exponent /= 2, base = Times(base, base)) {
      if (exponent % 2 != 0) result = Times(result, base);
    }
    return result;
  }
}

template <typename W>
WEFT_INLINE W Logistic(W x) {
  return 1 / (1 + std::exp(-x));
}

inline constexpr double kInverseSqrt2 = std::numbers::sqrt2 / 2;
inline constexpr double kSqrt2OverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715;

template <typename W>
WEFT_INLINE W NormalCdf(W x) {
  return W{0.5} * (1 + std::erf(x * static_cast<W>(kInverseSqrt2)));
}

template <typename W>
WEFT_INLINE W GeluTanhTerm(W x) {
  return std::tanh(static_cast<W>(kSqrt2OverPi) * (x + static_cast<W>(kGeluCubic) * x * x * x));
}

template <UnaryFn kFn, typename W>
WEFT_INLINE W Evaluate(W x) {
  if constexpr (kFn == UnaryFn::kNeg) {
    return Negated(x);
  } else if constexpr (kFn == UnaryFn::kAbs && kIsFloat<W>) {
    return std::fabs(x);
  } else if constexpr (kFn == UnaryFn::kAbs) {
    return x < 0 ? Negated(x) : x;
  } else if constexpr (kFn == UnaryFn::kSign) {
    return static_cast<W>((x > 0) - (x < 0));
  } else if constexpr (kFn == UnaryFn::kRelu) {
    return x < 0 ? 0 : x;
  } else if constexpr (kFn == UnaryFn::kExp) {
    return std::exp(x);
  } else if constexpr (kFn == UnaryFn::kLog) {
    return std::log(x);
  } else if constexpr (kFn == UnaryFn::kSqrt) {
    return std::sqrt(x);
  } else if constexpr (kFn == UnaryFn::kRsqrt) {
    return 1 / std::sqrt(x);
  } else if constexpr (kFn == UnaryFn::kTanh) {
    return std::tanh(x);
  } else if constexpr (kFn == UnaryFn::kSigmoid) {
    return Logistic(x);
  } else if constexpr (kFn == UnaryFn::kSin) {
    return std::sin(x);
  } else if constexpr (kFn == UnaryFn::kCos) {
    return std::cos(x);
  } else if constexpr (kFn == UnaryFn::kGelu) {
    return x * NormalCdf(x);
  } else if constexpr (kFn == UnaryFn::kGeluTanh) {
    return W{0.5} * x * (1 + GeluTanhTerm(x));
  } else {
    static_assert(kFn == UnaryFn::kSilu);
    return x * Logistic(x);
  }
}

template <BinaryFn kFn, typename W>
WEFT_INLINE W Evaluate(W a, W b) {
  if constexpr (kFn == BinaryFn::kAdd) {
    return Plus(a, b);
  } else if constexpr (kFn == BinaryFn::kSub && kIsBool<W>) {
    return a != b;
  } else if constexpr (kFn == BinaryFn::kSub) {
    return Plus(a, Negated(b));
  } else if constexpr (kFn == BinaryFn::kMul) {
    return Times(a, b);
  } else if constexpr (kFn == BinaryFn::kMaximum) {
    return Larger(a, b);
  } else if constexpr (kFn == BinaryFn::kMinimum) {
    return Smaller(a, b);
  } else if constexpr (kFn == BinaryFn::kPow) {
    return Power(a, b);
  } else if constexpr (kFn == BinaryFn::kDiv) {
    return a / b;
  } else if constexpr (kFn == BinaryFn::kGeluGrad) {
    const W density = static_cast<W>(kSqrt2OverPi / 2) * std::exp(W{-0.5} * a * a);
    return (NormalCdf(a) + a * density) * b;
  } else if constexpr (kFn == BinaryFn::kGeluTanhGrad) {
    const W t = GeluTanhTerm(a);
    const W slope = static_cast<W>(kSqrt2OverPi) * (1 + static_cast<W>(3 * kGeluCubic) * a * a);
    return W{0.5} * (1 + t + a * (1 - t * t) * slope) * b;
  } else {
    static_assert(kFn == BinaryFn::kSiluGrad);
    const W s = Logistic(a);
    return s * (1 + a * (1 - s)) * b;
  }
}

// A reducer has a State, its Identity, and an associative and commutative operator.

template <typename W>
struct SumReducer {
  using State = W;
  WEFT_INLINE W Identity() const { return 0; }
  WEFT_INLINE W operator()(W a, W b) const { return Plus(a, b); }
};

template <typename W>
struct ExtremeReducer {
  using State = W;
  bool largest;
  WEFT_INLINE W Identity() const { return largest ? Lowest<W>() : Highest<W>(); }
  WEFT_INLINE W operator()(W a, W b) const { return largest ? Larger(a, b) : Smaller(a, b); }
};

template <typename W>
struct ArgReducer {
  struct State {
    W value;
    int64_t position;
  };
  bool largest;
  WEFT_INLINE State Identity() const {
    return {ExtremeReducer<W>{largest}.Identity(), Highest<int64_t>()};
  }
  WEFT_INLINE State operator()(State a, State b) const {
    const bool tie = a.value == b.value || (IsNan(a.value) && IsNan(b.value));
    if (tie) return a.position < b.position ? a : b;
    return IsNan(a.value) || (largest ? a.value > b.value : a.value < b.value) ? a : b;
  }
};

template <typename W>
struct LogSumExpReducer {
  struct State {
    W max, sum;  // Of exp(x - max).
  };
  WEFT_INLINE State Identity() const { return {Lowest<W>(), 0}; }
  WEFT_INLINE State operator()(State a, State b) const {
    const State high = a.max < b.max ? b : a;
    const State low = a.max < b.max ? a : b;
    // Equal infinities have no difference.
    const W factor = low.max == high.max ? 1 : std::exp(low.max - high.max);
    return {high.max, high.sum + low.sum * factor};
  }
};

}  // namespace weft::kernels
