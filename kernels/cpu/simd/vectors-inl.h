// Loads, stores and loops that the vector routines share. Highway includes this once per target.
#if defined(WEFT_KERNELS_CPU_SIMD_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_KERNELS_CPU_SIMD_VECTORS_INL_H_
#undef WEFT_KERNELS_CPU_SIMD_VECTORS_INL_H_
#else
#define WEFT_KERNELS_CPU_SIMD_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "weft/base/half.h"

HWY_BEFORE_NAMESPACE();
namespace weft::kernels::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using V = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr hn::RebindToUnsigned<Floats> kWords;
inline constexpr hn::Rebind<uint16_t, Floats> kHalves;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// Where the processor cannot convert f16, Highway's stand-in loses NaN and the infinities.
inline constexpr bool kConvertsF16 = HWY_ARCH_ARM_A64 ? HWY_TARGET_IS_NEON : HWY_TARGET <= HWY_AVX2;

HWY_INLINE V Splat(float value) { return hn::Set(kFloats, value); }

// The two kinds of step of a loop. A body is written once for both, so that an element gets the
// same arithmetic in either.
struct WholeVector {
  template <typename D>
  HWY_INLINE hn::Vec<D> Load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadU(d, from);
  }
  template <typename D>
  HWY_INLINE void Store(D d, hn::Vec<D> value, hn::TFromD<D>* to) const {
    hn::StoreU(value, d, to);
  }
  HWY_INLINE V Pad(V value, V /*padding*/) const { return value; }
};

struct FirstLanes {
  size_t count;

  // The other lanes are zero.
  template <typename D>
  HWY_INLINE hn::Vec<D> Load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadN(d, from, count);
  }
  template <typename D>
  HWY_INLINE void Store(D d, hn::Vec<D> value, hn::TFromD<D>* to) const {
    hn::StoreN(value, d, to, count);
  }
  // Replaces the other lanes.
  HWY_INLINE V Pad(V value, V padding) const {
    return hn::IfThenElse(hn::FirstN(kFloats, count), value, padding);
  }
};

// Calls body(i, step) for each vector of an array of n floats.
template <typename Body>
HWY_INLINE void ForVectors(int64_t n, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) body(i, WholeVector{});
  if (i < n) body(i, FirstLanes{static_cast<size_t>(n - i)});
}

// Loads floats of any width but 64 as f32.
template <typename Step, typename T>
HWY_INLINE V Get(Step step, const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return step.Load(kFloats, from);
  } else {
    const auto bits = step.Load(kHalves, reinterpret_cast<const uint16_t*>(from));
    if constexpr (std::is_same_v<T, BFloat16>) {
      return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
    } else if constexpr (kConvertsF16) {
      return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
    } else {
      Float16 halves[kLanes];
      float floats[kLanes];
      hn::StoreU(bits, kHalves, reinterpret_cast<uint16_t*>(halves));
      for (int i = 0; i < kLanes; ++i) floats[i] = halves[i];
      return hn::LoadU(kFloats, floats);
    }
  }
}

template <typename Step>
HWY_INLINE void Put(Step step, V value, float* to) {
  step.Store(kFloats, value, to);
}

}  // namespace weft::kernels::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
