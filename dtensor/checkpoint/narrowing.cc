#include "weft/dtensor/checkpoint/narrowing.h"

#include <cmath>
#include <span>

#include "weft/base/error.h"

namespace weft::internal {
namespace {

// Orders the float dtypes by their largest value.
int RangeOf(DType dtype) {
  return dtype == DType::kF16 ? 0 : dtype == DType::kBF16 ? 1 : SizeOf(dtype);
}

bool RoundsToInfinity(double value, DType to) {
  const auto single = static_cast<float>(value);
  if (to == DType::kF16) return std::isinf(static_cast<float>(Float16(single)));
  return std::isinf(to == DType::kBF16 ? static_cast<float>(BFloat16(single)) : single);
}

}  // namespace

bool CanOverflow(DType from, DType to) {
  return IsFloat(from) && IsFloat(to) && RangeOf(from) > RangeOf(to);
}

void CheckNarrowing(std::string_view what, const void* data, int64_t count, DType from, DType to) {
  if (!CanOverflow(from, to)) return;
  constexpr double kFitsAll = 65504;
  VisitDType(from, [&]<typename T>(T) {
    for (const T element : std::span(static_cast<const T*>(data), count)) {
      const auto value = static_cast<double>(element);
      if (std::abs(value) > kFitsAll && std::isfinite(value) && RoundsToInfinity(value, to)) {
        Fail("{} holds the {} value {:g}, which would be infinite as {}; load it in a wider dtype",
             what, from, value, to);
      }
    }
  });
}

}  // namespace weft::internal
