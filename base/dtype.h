#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "weft/base/half.h"

namespace weft {

enum class DType : uint8_t { kF32, kF64, kBF16, kF16, kI32, kI64, kBool };

inline constexpr DType kAllDTypes[] = {DType::kF32, DType::kF64, DType::kBF16, DType::kF16,
                                       DType::kI32, DType::kI64, DType::kBool};

// In the order of DType. As a local of SizeOf, the table would be filled again by every call.
inline constexpr int kDTypeSizes[] = {4, 8, 2, 2, 4, 8, 1};

// Bytes per element.
constexpr int SizeOf(DType dtype) { return kDTypeSizes[static_cast<int>(dtype)]; }

constexpr bool IsFloat(DType dtype) { return dtype <= DType::kF16; }
constexpr bool IsInteger(DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; }

// The dtype that sums and statistics of `dtype` are kept in: f32 for the 16-bit floats.
constexpr DType Widened(DType dtype) {
  return dtype == DType::kBF16 || dtype == DType::kF16 ? DType::kF32 : dtype;
}

// The dtype of an op on `a` and `b`, by PyTorch's rules.
DType Promote(DType a, DType b);

// "f32", "bf16", "i64", "bool", ...
std::string_view format_as(DType dtype);

// Reads weft's names and PyTorch's ("float32", "torch.bfloat16"), in any letter case.
DType ParseDType(std::string_view text);

// The dtype whose elements are `T`s.
template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kF64;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBF16;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::kF16;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kI32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::kI64;
  } else {
    static_assert(std::is_same_v<T, bool>, "no dtype has this element type");
    return DType::kBool;
  }
}

// Calls `fn(T{})` with the element type of `dtype`.
template <typename Fn>
decltype(auto) VisitDType(DType dtype, Fn&& fn) {
  switch (dtype) {
    case DType::kF32:
      return fn(float{});
    case DType::kF64:
      return fn(double{});
    case DType::kBF16:
      return fn(BFloat16{});
    case DType::kF16:
      return fn(Float16{});
    case DType::kI32:
      return fn(int32_t{});
    case DType::kI64:
      return fn(int64_t{});
    case DType::kBool:
      break;
  }
  return fn(bool{});
}

}  // namespace weft
