#pragma once

#include <cstdint>
#include <cstring>
#include <limits>

#include "weft/kernels/kernel.h"

// What the kernels of exact mode do with single numbers.
namespace weft::kernels {

template <typename To, typename From>
WEFT_INLINE To BitsAs(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

WEFT_INLINE bool IsFiniteNumber(double x) {
  return x - x == 0;  // NOLINT(misc-redundant-expression)
}

// Rounds a result to T. Every NaN becomes the same one, because the sign and payload of a NaN
// depend on the order in which a sum met its terms.
template <typename T>
WEFT_INLINE T RoundResult(double x) {
  return Round<T>(IsNan(x) ? std::numeric_limits<Wide<T>>::quiet_NaN() : static_cast<Wide<T>>(x));
}

// Returns the least b of 1 or more for which `terms` is at most 2^b.
inline int BitsToCount(int64_t terms) {
  int bits = 1;
  while ((int64_t{1} << bits) < terms) ++bits;
  return bits;
}

}  // namespace weft::kernels
