#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/cpu/simd/targets.h"

// Highway compiles the rest of this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/draws.cc"
#include <hwy/foreach_target.h>
// After it, as every per-target header must be.
#include <hwy/contrib/math/math-inl.h>

#include "weft/kernels/cpu/simd/vectors-inl.h"
#include "weft/kernels/portable/philox.h"

HWY_BEFORE_NAMESPACE();
namespace weft::kernels::simd::HWY_NAMESPACE {
namespace {

using Words = hn::Vec<decltype(kWords)>;

// A vector of Philox blocks covers this many positions.
constexpr int64_t kSpan = 4 * kLanes;

struct Blocks {
  Words w0, w1, w2, w3;
};

// Lane i holds block `first + i`.
HWY_INLINE Blocks PhiloxBlocks(uint64_t key, uint64_t first) {
  const Words start = hn::Set(kWords, static_cast<uint32_t>(first));
  const Words low = hn::Add(start, hn::Iota(kWords, 0));
  const Words carry = hn::IfThenElseZero(hn::Lt(low, start), hn::Set(kWords, 1));
  Blocks b = {low, hn::Add(hn::Set(kWords, static_cast<uint32_t>(first >> 32)), carry),
              hn::Zero(kWords), hn::Zero(kWords)};
  const Words m0 = hn::Set(kWords, kPhiloxMultiplier0), m1 = hn::Set(kWords, kPhiloxMultiplier1);
  auto key0 = static_cast<uint32_t>(key), key1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    b = {hn::Xor3(hn::MulHigh(m1, b.w2), b.w1, hn::Set(kWords, key0)), hn::Mul(m1, b.w2),
         hn::Xor3(hn::MulHigh(m0, b.w0), b.w3, hn::Set(kWords, key1)), hn::Mul(m0, b.w0)};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return b;
}

// Calls use(blocks, skip, done, count) until n positions are covered: the next `count` results,
// from number `done` on, come from the blocks' positions from `skip` on.
template <typename Use>
HWY_INLINE void ForSpans(uint64_t key, uint64_t first, int64_t n, const Use& use) {
  auto skip = static_cast<int64_t>(first % 4);
  for (int64_t done = 0; done < n; skip = 0) {
    const int64_t count = HWY_MIN(kSpan - skip, n - done);
    use(PhiloxBlocks(key, (first + done) / 4), skip, done, count);
    done += count;
  }
}

HWY_INLINE V Uniform(Words word) {
  const auto top = hn::BitCast(hn::RebindToSigned<Floats>(), hn::ShiftRight<8>(word));
  return hn::Mul(hn::ConvertTo(kFloats, top), Splat(0x1p-24F));
}

// Each makes two numbers from two words.
HWY_INLINE void TwoUniform(Words first, Words second, V& a, V& b) {
  a = Uniform(first);
  b = Uniform(second);
}

HWY_INLINE void BoxMuller(Words first, Words second, V& cosine, V& sine) {
  const V log = hn::Log(kFloats, hn::Sub(Splat(1), Uniform(first)));
  const V radius = hn::Sqrt(hn::Mul(log, Splat(-2)));
  const V angle = hn::Mul(Uniform(second), Splat(2 * std::numbers::pi_v<float>));
  cosine = hn::Mul(radius, hn::Cos(kFloats, angle));
  sine = hn::Mul(radius, hn::Sin(kFloats, angle));
}

template <void (*kPair)(Words, Words, V&, V&)>
void Sample(uint64_t key, uint64_t first, float* out, int64_t n) {
  ForSpans(key, first, n, [&](const Blocks& b, int64_t skip, int64_t done, int64_t count) HWY_ATTR {
    V v0, v1, v2, v3;
    kPair(b.w0, b.w1, v0, v1);
    kPair(b.w2, b.w3, v2, v3);
    float values[kSpan];
    hn::StoreInterleaved4(v0, v1, v2, v3, kFloats, values);
    hwy::CopyBytes(values + skip, out + done, count * sizeof(float));
  });
}

void Dropout(uint64_t key, uint64_t first, uint64_t threshold, float scale, const float* x,
             float* out, int64_t n) {
  if (threshold > UINT32_MAX) return hwy::ZeroBytes(out, n * sizeof(float));
  ForSpans(key, first, n, [&](const Blocks& b, int64_t skip, int64_t done, int64_t count) HWY_ATTR {
    uint32_t words[kSpan];
    hn::StoreInterleaved4(b.w0, b.w1, b.w2, b.w3, kWords, words);
    ForVectors(count, [&](int64_t i, auto step) HWY_ATTR {
      const auto dropped = hn::Lt(step.Load(kWords, words + skip + i),
                                  hn::Set(kWords, static_cast<uint32_t>(threshold)));
      const V kept = hn::Mul(Get(step, x + done + i), Splat(scale));
      Put(step, hn::IfThenZeroElse(hn::RebindMask(kFloats, dropped), kept), out + done + i);
    });
  });
}

const Draws* Table() {
  static constexpr Draws kTable = {Sample<TwoUniform>, Sample<BoxMuller>, Dropout};
  return &kTable;
}

}  // namespace
}  // namespace weft::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::kernels::simd {

HWY_EXPORT(Table);
const Draws& BestDraws() { return *HWY_DYNAMIC_DISPATCH(Table)(); }

}  // namespace weft::kernels::simd
#endif
