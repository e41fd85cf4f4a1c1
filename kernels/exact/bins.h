#pragma once

#include <cmath>

#include "weft/kernels/exact/rounding.h"

// Sums of f32 whose terms arrive one by one, with no bound known ahead. This is the binned
// summation of Demmel and Nguyen, in integers.
//
// Every f32 is a whole number of 2^-149, and is read as digits of 36 bits. A sum keeps the highest
// place that any term has reached, its `level`, and adds up the terms' digits at that place and at
// the one below. A term's digits do not depend on the level, so neither does the result on the
// order. It keeps at least 36 bits below the largest term, and has room for 2^27 terms.
namespace weft::kernels {

// Three tensors of one shape: an i32 and two i64s for each sum. All zeros is the empty sum.
struct BinTensors {
  Tensor level, high, low;
};

struct Bins {
  static constexpr int kDigitBits = 36;
  // At this level, `high` counts the terms that were inf and `low` those that were -inf. NaN is
  // both.
  static constexpr int32_t kNotFinite = 100;

  explicit Bins(const BinTensors& t)
      : level(t.level.data<int32_t>()), high(t.high.data<int64_t>()), low(t.low.data<int64_t>()) {}

  WEFT_INLINE void Raise(int64_t i, int32_t to) const {
    if (to <= level[i]) return;
    low[i] = to == level[i] + 1 ? high[i] : 0;
    high[i] = 0;
    level[i] = to;
  }

  // Returns the lowest digit of significand * 2^shift.
  WEFT_INLINE static int64_t Digit(uint64_t significand, int shift) {
    const uint64_t shifted =
        shift >= 0 ? significand << Least(shift, 63) : significand >> Least(-shift, 63);
    return static_cast<int64_t>(shifted & ((uint64_t{1} << kDigitBits) - 1));
  }

  WEFT_INLINE void Add(int64_t i, float term) const {
    const auto bits = BitsAs<uint32_t>(term);
    const auto exponent = static_cast<int>(bits >> 23 & 0xff);
    if (exponent == 0xff) {
      Raise(i, kNotFinite);
      high[i] += term < 0 ? 0 : 1;
      low[i] += term > 0 ? 0 : 1;
      return;
    }
    const uint64_t significand = (bits & 0x7fffff) | (exponent > 0 ? 0x800000 : 0);
    const int shift = exponent > 0 ? exponent - 1 : 0;
    Raise(i, (shift + 23) / kDigitBits);
    const int64_t sign = 1 - 2 * static_cast<int64_t>(bits >> 31);
    high[i] += sign * Digit(significand, shift - level[i] * kDigitBits);
    low[i] += sign * Digit(significand, shift - (level[i] - 1) * kDigitBits);
  }

  WEFT_INLINE float Value(int64_t i) const {
    if (level[i] == kNotFinite) {
      if (high[i] > 0 && low[i] > 0) return std::numeric_limits<float>::quiet_NaN();
      return high[i] > 0 ? Highest<float>() : Lowest<float>();
    }
    const auto place =
        BitsAs<double>(static_cast<uint64_t>(1023 - 149 + level[i] * kDigitBits) << 52);
    return static_cast<float>(
        (static_cast<double>(high[i]) + static_cast<double>(low[i]) * 0x1p-36) * place);
  }

  int32_t* level;
  int64_t *high, *low;
};

struct AddTermsToBin {
  Bins bins;
  const float* terms;
  int64_t count, n;

  WEFT_INLINE void operator()(int64_t i) const {
    for (int64_t term = 0; term < count; ++term) bins.Add(i, terms[term * n + i]);
  }
};

// Adds each row of f32 [count, n] to the n sums.
struct AddToBins {
  static constexpr std::string_view kName = "exact_add_to_bins";
  const Tensor& terms;
  const BinTensors& bins;

  Cost cost() const {
    return {.dtype = terms.dtype(),
            .bytes = terms.bytes() + 2 * BytesOf(bins.level, bins.high, bins.low)};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    loops.ForEach(terms.size(1), 4 * terms.size(0),
                  AddTermsToBin{Bins(bins), terms.data<float>(), terms.size(0), terms.size(1)});
  }
};

struct RaiseBin {
  Bins bins;
  const int32_t* levels;

  WEFT_INLINE void operator()(int64_t i) const { bins.Raise(i, levels[i]); }
};

// Brings each sum up to a level. Sums at one level are joined by adding their `high` and `low`.
struct RaiseBins {
  static constexpr std::string_view kName = "exact_raise_bins";
  const Tensor& levels;
  const BinTensors& bins;

  Cost cost() const { return OnePassOver(levels, bins.level, bins.high, bins.low); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    loops.ForEach(levels.elements(), 2, RaiseBin{Bins(bins), levels.data<int32_t>()});
  }
};

struct RoundBin {
  Bins bins;
  float* out;

  WEFT_INLINE void operator()(int64_t i) const { out[i] = bins.Value(i); }
};

// Rounds the sums to f32.
struct RoundBins {
  static constexpr std::string_view kName = "exact_round_bins";
  const BinTensors& bins;
  const Tensor& out;

  Cost cost() const { return OnePassOver(out, bins.level, bins.high, bins.low); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    loops.ForEach(out.elements(), 4, RoundBin{Bins(bins), out.data<float>()});
  }
};

}  // namespace weft::kernels
