// The functions of UnaryFn and BinaryFn on vectors, over their whole domains: Highway's own leave
// out NaN, the infinities and large arguments. Highway includes this once per target.
#if defined(WEFT_KERNELS_CPU_SIMD_FUNCTIONS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_KERNELS_CPU_SIMD_FUNCTIONS_INL_H_
#undef WEFT_KERNELS_CPU_SIMD_FUNCTIONS_INL_H_
#else
#define WEFT_KERNELS_CPU_SIMD_FUNCTIONS_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <numbers>

#include "weft/kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::kernels::simd::HWY_NAMESPACE {

HWY_INLINE V KeepNaN(V x, V result) { return hn::IfThenElse(hn::IsNaN(x), x, result); }

HWY_INLINE V Negate(V x) { return hn::Neg(x); }
HWY_INLINE V Magnitude(V x) { return hn::Abs(x); }
HWY_INLINE V Root(V x) { return hn::Sqrt(x); }
HWY_INLINE V InverseRoot(V x) { return hn::Div(Splat(1), hn::Sqrt(x)); }
HWY_INLINE V Relu(V x) { return hn::IfThenZeroElse(hn::Lt(x, Splat(0)), x); }
HWY_INLINE V Sign(V x) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(x), Splat(0)), hn::CopySignToAbs(Splat(1), x));
}

// Returns e^x for x from -104 to 100.
HWY_INLINE V BoundedExponential(V x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // With x = n ln 2 + r, this is Taylor's series in r times 2^n, which is one instruction here.
  constexpr float kHighLn2 = std::numbers::ln2_v<float>, kLowLn2 = std::numbers::ln2 - kHighLn2;
  const V n = hn::Round(hn::Mul(x, Splat(std::numbers::log2e_v<float>)));
  const V r = hn::NegMulAdd(n, Splat(kLowLn2), hn::NegMulAdd(n, Splat(kHighLn2), x));
  V series = Splat(1.0F / 5040);
  HWY_UNROLL(7)
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, Splat(1 / factorial));
  }
  return hn::MulByFloorPow2(series, n);
#else
  return hn::Exp(kFloats, x);
#endif
}

HWY_INLINE V Exponential(V x) {
  // Masked scores are common. Skipping them spares the processor its slow path for subnormals.
  const auto vanishes = hn::Lt(x, Splat(-104));
  const V safe = hn::IfThenZeroElse(vanishes, hn::Min(x, Splat(100)));
  return KeepNaN(x, hn::IfThenZeroElse(vanishes, BoundedExponential(safe)));
}

HWY_INLINE V Logarithm(V x) {
  const V infinity = hn::Inf(kFloats);
  V result = hn::IfThenElse(hn::Eq(x, infinity), x, hn::Log(kFloats, x));
  result = hn::IfThenElse(hn::Eq(x, Splat(0)), hn::Neg(infinity), result);
  return hn::IfThenElse(hn::Ge(x, Splat(0)), result, hn::NaN(kFloats));
}

// The quotient makes up for the digits of x that the sum has lost.
HWY_INLINE V LogOnePlus(V x) {
  const V sum = hn::Add(x, Splat(1));
  const V result = hn::Mul(Logarithm(sum), hn::Div(x, hn::Sub(sum, Splat(1))));
  return hn::IfThenElse(hn::Or(hn::Eq(sum, Splat(1)), hn::Eq(x, hn::Inf(kFloats))), x, result);
}

HWY_INLINE V ExpMinusOne(V x) {
  const V safe = hn::Max(hn::Min(x, Splat(100)), Splat(-100));
  return KeepNaN(x, hn::CopySign(hn::Expm1(kFloats, safe), x));
}

HWY_INLINE V RoundedDown(V x) { return hn::CopySign(hn::Floor(x), x); }
HWY_INLINE V RoundedToEven(V x) { return hn::CopySign(hn::Round(x), x); }

HWY_INLINE V Softplus(V x, V beta, V threshold) {
  const V z = hn::Mul(x, beta);
  const V excess = hn::Div(LogOnePlus(Exponential(hn::Neg(hn::Abs(z)))), beta);
  const V result = hn::Add(hn::IfThenElseZero(hn::Gt(z, Splat(0)), x), excess);
  return hn::IfThenElse(hn::Gt(z, threshold), x, result);
}
HWY_INLINE V SoftplusSlope(V x, V beta, V threshold) {
  const V z = hn::Mul(x, beta);
  const V small = Exponential(hn::Neg(hn::Abs(z)));
  const V above = hn::IfThenElse(hn::Lt(z, Splat(0)), small, Splat(1));
  return hn::IfThenElse(hn::Gt(z, threshold), Splat(1), hn::Div(above, hn::Add(small, Splat(1))));
}

HWY_INLINE V HyperbolicTangent(V x) { return KeepNaN(x, hn::Tanh(kFloats, x)); }

// Replaces the lanes of `result` where x is too large for Highway's reduction of angles.
HWY_INLINE V MendLargeAngles(V x, V result, float (*exact)(float)) {
  constexpr float kLargest = 8192;
  if (HWY_LIKELY(hn::AllTrue(kFloats, hn::Le(hn::Abs(x), Splat(kLargest))))) return result;
  float angles[kLanes], results[kLanes];
  hn::StoreU(x, kFloats, angles);
  hn::StoreU(result, kFloats, results);
  for (int i = 0; i < kLanes; ++i) {
    if (!(std::abs(angles[i]) <= kLargest)) results[i] = exact(angles[i]);
  }
  return hn::LoadU(kFloats, results);
}
HWY_INLINE V Sine(V x) { return MendLargeAngles(x, hn::Sin(kFloats, x), sinf); }
HWY_INLINE V Cosine(V x) { return MendLargeAngles(x, hn::Cos(kFloats, x), cosf); }

HWY_INLINE V Sigmoid(V x) { return hn::Div(Splat(1), hn::Add(Splat(1), Exponential(hn::Neg(x)))); }
HWY_INLINE V Silu(V x) { return hn::Mul(x, Sigmoid(x)); }
HWY_INLINE V SiluGrad(V x, V dy) {
  const V gate = Sigmoid(x);
  return hn::Mul(hn::Mul(dy, gate), hn::MulAdd(x, hn::Sub(Splat(1), gate), Splat(1)));
}

// The standard normal distribution function, from erfc(z) = t exp(p(t) - z^2) with
// t = 1 / (1 + z / 2). The Chebyshev fit p has a relative error of 1.2e-7 for all z >= 0.
HWY_INLINE V NormalBelow(V x) {
  const V z = hn::Mul(hn::Abs(x), Splat(std::numbers::sqrt2_v<float> / 2));
  const V t = hn::Div(Splat(1), hn::MulAdd(z, Splat(0.5F), Splat(1)));
  V fit = Splat(0.17087277F);
  HWY_UNROLL(9)
  for (const float coefficient :
       {-0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F, -0.18628806F, 0.09678418F,
        0.37409196F, 1.00002368F, -1.26551223F}) {
    fit = hn::MulAdd(fit, t, Splat(coefficient));
  }
  const V tail = hn::Mul(hn::Mul(t, Splat(0.5F)), Exponential(hn::NegMulAdd(z, z, fit)));
  return hn::IfThenElse(hn::Lt(x, Splat(0)), tail, hn::Sub(Splat(1), tail));
}
HWY_INLINE V Gelu(V x) { return hn::Mul(x, NormalBelow(x)); }
HWY_INLINE V GeluGrad(V x, V dy) {
  constexpr auto kPeak = static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  const V density = hn::Mul(Exponential(hn::Mul(hn::Mul(x, x), Splat(-0.5F))), Splat(kPeak));
  return hn::Mul(dy, hn::MulAdd(x, density, NormalBelow(x)));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), and 2u is x (kGeluLinear + kGeluCubic x^2).
inline constexpr double kGeluLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;
HWY_INLINE V GeluGate(V x) {
  return Sigmoid(hn::Mul(x, hn::MulAdd(hn::Mul(x, x), Splat(kGeluCubic), Splat(kGeluLinear))));
}
HWY_INLINE V GeluTanh(V x) { return hn::Mul(x, GeluGate(x)); }
HWY_INLINE V GeluTanhGrad(V x, V dy) {
  const V gate = GeluGate(x);
  const V slope = hn::MulAdd(hn::Mul(x, x), Splat(3 * kGeluCubic), Splat(kGeluLinear));
  const V spread = hn::Mul(hn::Mul(x, gate), hn::Sub(Splat(1), gate));
  return hn::Mul(dy, hn::MulAdd(spread, slope, gate));
}

HWY_INLINE V Plus(V a, V b) { return hn::Add(a, b); }
HWY_INLINE V Minus(V a, V b) { return hn::Sub(a, b); }
HWY_INLINE V Times(V a, V b) { return hn::Mul(a, b); }
HWY_INLINE V Over(V a, V b) { return hn::Div(a, b); }
HWY_INLINE V Larger(V a, V b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }
HWY_INLINE V Smaller(V a, V b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }

// Comparisons give 1 or 0.
HWY_INLINE V IsEqual(V a, V b) { return hn::IfThenElseZero(hn::Eq(a, b), Splat(1)); }
HWY_INLINE V IsUnequal(V a, V b) { return hn::IfThenZeroElse(hn::Eq(a, b), Splat(1)); }
HWY_INLINE V IsLess(V a, V b) { return hn::IfThenElseZero(hn::Lt(a, b), Splat(1)); }
HWY_INLINE V IsAtMost(V a, V b) { return hn::IfThenElseZero(hn::Le(a, b), Splat(1)); }
HWY_INLINE V IsGreater(V a, V b) { return IsLess(b, a); }
HWY_INLINE V IsAtLeast(V a, V b) { return IsAtMost(b, a); }

}  // namespace weft::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
