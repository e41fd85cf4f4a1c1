#pragma once

#include "weft/kernels/portable/scalar_math.h"

namespace weft::kernels {

// The number fraction * 2^exponent, which neither overflows nor underflows. A product of such
// numbers is the same in any grouping but for its rounding: a zero stays zero however large the
// other factors grow.
struct ScaledNumber {
  double fraction;
  double exponent;  // It is a whole number.

  // The fraction is rescaled only when the product of two could leave the range of a double.
  WEFT_INLINE static ScaledNumber Of(double fraction, double exponent = 0) {
    const double size = std::fabs(fraction);
    if (size >= 0x1p-500 && size <= 0x1p500) return {fraction, exponent};
    if (size == 0 || !(size < Highest<double>())) return {fraction, 0};
    int shift = 0;
    const double rescaled = std::frexp(fraction, &shift);
    return {rescaled, exponent + shift};
  }

  // Returns the number divided by 2^unit.
  WEFT_INLINE double Value(double unit = 0) const {
    constexpr double kBeyondRange = 4096;
    if (exponent == unit) return fraction;
    return std::ldexp(
        fraction, static_cast<int>(Larger(Smaller(exponent - unit, kBeyondRange), -kBeyondRange)));
  }

  WEFT_INLINE ScaledNumber operator*(ScaledNumber other) const {
    return Of(fraction * other.fraction, exponent + other.exponent);
  }

  WEFT_INLINE ScaledNumber operator+(ScaledNumber other) const {
    if (fraction == 0) return other;
    if (other.fraction == 0) return *this;
    const double unit = Larger(exponent, other.exponent);
    return Of(Value(unit) + other.Value(unit), unit);
  }
};

}  // namespace weft::kernels
