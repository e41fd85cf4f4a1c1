#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/cpu/simd/targets.h"

// Highway compiles the rest of this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/rows.cc"
#include <hwy/foreach_target.h>

#include "weft/kernels/cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::kernels::simd::HWY_NAMESPACE {
namespace {

// Folds term(i, step) over n elements with kFold, in four independent chains.
template <V (*kFold)(V, V), typename Term>
HWY_INLINE V Fold(int64_t begin, int64_t end, V identity, const Term& term) {
  V chain0 = identity, chain1 = identity, chain2 = identity, chain3 = identity;
  for (; begin + 4 * kLanes <= end; begin += 4 * kLanes) {
    chain0 = kFold(chain0, term(begin, WholeVector{}));
    chain1 = kFold(chain1, term(begin + kLanes, WholeVector{}));
    chain2 = kFold(chain2, term(begin + 2 * kLanes, WholeVector{}));
    chain3 = kFold(chain3, term(begin + 3 * kLanes, WholeVector{}));
  }
  ForVectors(end - begin, [&](int64_t i, auto step) HWY_ATTR {
    chain0 = kFold(chain0, step.Pad(term(begin + i, step), identity));
  });
  return kFold(kFold(chain0, chain1), kFold(chain2, chain3));
}

template <typename Term>
HWY_INLINE double SumOf(int64_t n, const Term& term) {
  constexpr int64_t kStretch = 64 * kLanes;
  double sum = 0;
  for (int64_t i = 0; i < n; i += kStretch) {
    sum += hn::ReduceSum(kFloats, Fold<Plus>(i, HWY_MIN(n, i + kStretch), Splat(0), term));
  }
  return sum;
}

double Sum(const float* x, int64_t n) {
  return SumOf(n, [&](int64_t i, auto step) HWY_ATTR { return Get(step, x + i); });
}

double Dot(const float* a, const float* b, int64_t n) {
  return SumOf(n, [&](int64_t i, auto step)
                      HWY_ATTR { return hn::Mul(Get(step, a + i), Get(step, b + i)); });
}

double WideSumSquares(const float* x, int64_t n) {
  const double sum = Dot(x, x, n);
  if (sum > 1e-20 && sum < 1e38) return sum;
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  auto wide = hn::Zero(doubles);
  for (int64_t i = 0; i < n; i += hn::MaxLanes(doubles)) {
    const auto value = hn::PromoteTo(doubles, hn::LoadN(floats, x + i, n - i));
    wide = hn::MulAdd(value, value, wide);
  }
  return hn::ReduceSum(doubles, wide);
}

template <bool kLargest>
float Extreme(const float* x, int64_t n) {
  const V best = Fold<kLargest ? Larger : Smaller>(0, n, Splat(kLargest ? -INFINITY : INFINITY),
                                                   [&](int64_t i, auto step)
                                                       HWY_ATTR { return Get(step, x + i); });
  if (!hn::AllFalse(kFloats, hn::IsNaN(best))) return NAN;
  return kLargest ? hn::ReduceMax(kFloats, best) : hn::ReduceMin(kFloats, best);
}

int64_t Find(const float* x, float value, int64_t n) {
  for (int64_t i = 0; i < n; i += kLanes) {
    const V v = hn::LoadN(kFloats, x + i, n - i);
    const auto found = std::isnan(value) ? hn::IsNaN(v) : hn::Eq(v, Splat(value));
    if (const intptr_t lane = hn::FindFirstTrue(kFloats, found); lane >= 0) {
      return HWY_MIN(i + lane, n);
    }
  }
  return n;
}

HWY_FLATTEN double SumExp(const float* x, float scale, float shift, float* out, int64_t n) {
  return SumOf(n, [&](int64_t i, auto step) HWY_ATTR {
    // Not fused: the largest product must cancel a shift that was rounded from it.
    const V term = Exponential(hn::Sub(hn::Mul(Get(step, x + i), Splat(scale)), Splat(shift)));
    if (out != nullptr) Put(step, term, out + i);
    return term;
  });
}

void ShiftScale(const float* x, float shift, float scale, float* out, int64_t n) {
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
    Put(step, hn::Mul(hn::Sub(Get(step, x + i), Splat(shift)), Splat(scale)), out + i);
  });
}

void ScaledProduct(const float* a, const float* b, float shift, float scale, float* out,
                   int64_t n) {
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
    const V product = hn::Mul(Get(step, a + i), hn::Sub(Get(step, b + i), Splat(shift)));
    Put(step, hn::Mul(product, Splat(scale)), out + i);
  });
}

void AddScaled(const float* a, const float* b, float scale, float* out, int64_t n) {
  ForVectors(n, [&](int64_t i, auto step) HWY_ATTR {
    Put(step, hn::MulAdd(Get(step, b + i), Splat(scale), Get(step, a + i)), out + i);
  });
}

void SortKeys(const float* x, bool descending, uint64_t* keys, int64_t n) {
  static_assert(HWY_IS_LITTLE_ENDIAN);
  const auto flip = hn::Set(kWords, descending ? ~0U : 0U);
  for (int64_t i = 0; i < n; i += kLanes) {
    // Adding zero makes -0 equal to 0, and all NaNs become one, above infinity.
    const V value = hn::Add(hn::LoadN(kFloats, x + i, n - i), Splat(0));
    const auto bits =
        hn::BitCast(kWords, hn::IfThenElse(hn::IsNaN(value), hn::NaN(kFloats), value));
    const auto negative = hn::Sub(hn::Zero(kWords), hn::ShiftRight<31>(bits));
    const auto rank = hn::Xor(hn::Xor(bits, hn::Or(negative, hn::SignBit(kWords))), flip);
    uint32_t words[2 * kLanes];
    hn::StoreInterleaved2(hn::Iota(kWords, static_cast<uint32_t>(i)), rank, kWords, words);
    if (i + kLanes <= n) {
      hwy::CopyBytes<sizeof(words)>(words, keys + i);
    } else {
      hwy::CopyBytes(words, keys + i, (n - i) * sizeof(uint64_t));
    }
  }
}

const Rows* Table() {
  static constexpr Rows kTable = {
      .sum = Sum,
      .dot = Dot,
      .wide_sum_squares = WideSumSquares,
      .max = Extreme<true>,
      .min = Extreme<false>,
      .find = Find,
      .sum_exp = SumExp,
      .shift_scale = ShiftScale,
      .scaled_product = ScaledProduct,
      .add_scaled = AddScaled,
      .sort_keys = SortKeys,
  };
  return &kTable;
}

}  // namespace
}  // namespace weft::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::kernels::simd {

HWY_EXPORT(Table);
const Rows& BestRows() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace weft::kernels::simd
#endif
