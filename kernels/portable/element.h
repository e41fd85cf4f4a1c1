#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "weft/base/dtype.h"
#include "weft/base/scalar.h"

// Marks a function of a kernel's inner loop, which is compiled for the host and for the GPU.
#ifdef __CUDACC__
#define WEFT_INLINE __host__ __device__ __forceinline__
#else
#define WEFT_INLINE inline
#endif

// Unrolls a loop of fixed length on the GPU, which keeps the arrays it indexes in registers.
#ifdef __CUDA_ARCH__
#define WEFT_UNROLL _Pragma("unroll")
#else
#define WEFT_UNROLL
#endif

// Element types and the conversions between them.
namespace weft::kernels {

template <typename T>
inline constexpr bool kIsHalf = std::is_same_v<T, BFloat16> || std::is_same_v<T, Float16>;
template <typename T>
inline constexpr bool kIsFloat = kIsHalf<T> || std::is_floating_point_v<T>;
template <typename T>
inline constexpr bool kIsBool = std::is_same_v<T, bool>;

// The type that arithmetic on T is done in.
template <typename T>
using Wide = std::conditional_t<kIsHalf<T>, float, T>;

template <typename T>
WEFT_INLINE Wide<T> Widen(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
  } else
#endif
    return x;
}

template <typename T>
WEFT_INLINE T Round(Wide<T> x) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Float16>) {
    T half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    T half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
  } else
#endif
    return T(x);
}

// These return -inf and inf for a float, and the ends of the range for an integer.
template <typename W>
WEFT_INLINE constexpr W Lowest() {
  if constexpr (kIsFloat<W>) {
    return -std::numeric_limits<W>::infinity();
  } else {
    return std::numeric_limits<W>::min();
  }
}
template <typename W>
WEFT_INLINE constexpr W Highest() {
  return kIsFloat<W> ? std::numeric_limits<W>::infinity() : std::numeric_limits<W>::max();
}

template <typename W>
WEFT_INLINE bool IsNan(W x) {
  return kIsFloat<W> && x != x;  // NOLINT(misc-redundant-expression)
}

// A float outside an integer's range saturates, and NaN becomes 0.
template <typename To, typename From>
WEFT_INLINE To Convert(From from) {
  using W = Wide<From>;
  const W x = Widen(from);
  if constexpr (kIsBool<To>) {
    return x != W{0};
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    if (IsNan(x)) return 0;
    if (x <= static_cast<W>(Lowest<To>())) return Lowest<To>();
    return x >= static_cast<W>(Highest<To>()) ? Highest<To>() : static_cast<To>(x);
  } else {
    return Round<To>(static_cast<Wide<To>>(x));
  }
}

template <typename T>
T FromScalar(Scalar value) {
  return value.dtype() == DType::kF64 ? Convert<T>(value.as<double>())
                                      : Convert<T>(value.as<int64_t>());
}

template <typename I>
WEFT_INLINE constexpr I CeilDiv(I a, std::type_identity_t<I> b) {
  return (a + b - 1) / b;
}

// Unlike std::min, this takes its arguments by value, so that device code may pass a constant.
template <typename I>
WEFT_INLINE constexpr I Least(I a, std::type_identity_t<I> b) {
  return b < a ? b : a;
}

// Throws the error for a dtype that a kernel does not take.
[[noreturn]] void FailDType(DType dtype);

// These are like VisitDType, but VisitFloat takes only floats and VisitNumber takes all but bool.
template <typename Fn>
void VisitFloat(DType dtype, const Fn& fn) {
  VisitDType(dtype, [&]<typename T>(T zero) {
    if constexpr (kIsFloat<T>) {
      fn(zero);
    } else {
      FailDType(dtype);
    }
  });
}
template <typename Fn>
void VisitNumber(DType dtype, const Fn& fn) {
  if (dtype == DType::kI32) return fn(int32_t{});
  if (dtype == DType::kI64) return fn(int64_t{});
  VisitFloat(dtype, fn);
}

// Calls `fn` with an element type of the same size, for kernels that only move data.
template <typename Fn>
void VisitBits(DType dtype, const Fn& fn) {
  switch (SizeOf(dtype)) {
    case 1:
      return fn(uint8_t{});
    case 2:
      return fn(uint16_t{});
    case 4:
      return fn(uint32_t{});
    default:
      return fn(uint64_t{});
  }
}

}  // namespace weft::kernels
