#include "weft/base/shape.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include "weft/base/error.h"
#include "weft/base/text.h"

namespace weft {

void Dims::FailTooMany() { Fail("a tensor can have at most {} dims", kMaxDims); }

std::string format_as(const Dims& dims) {
  return fmt::format("[{}]", fmt::join(dims.begin(), dims.end(), ","));
}

Shape ParseShape(std::string_view text) {
  if (absl::StripAsciiWhitespace(text).empty()) {
    Fail("the shape is empty: write it like 8x16, or scalar");
  }
  std::string_view sizes = internal::StripBrackets(text);
  if (sizes.empty() || absl::EqualsIgnoreCase(sizes, "scalar")) return {};
  if (sizes.size() > 1 && sizes.back() == ',') sizes.remove_suffix(1);  // Python's "(8,)".
  Shape shape;
  for (std::string_view part : absl::StrSplit(sizes, absl::ByAnyChar("xX,"))) {
    int64_t size = 0;
    // The comma of "1,024" separates thousands, and not dims.
    const bool grouped = part.size() == 3 && part[0] == '0' && part.data() != sizes.data() &&
                         *(part.data() - 1) == ',';
    if (grouped || !absl::SimpleAtoi(part, &size)) {
      Fail("shape {:?}: {:?} is not a size; write it like 8x16, or scalar", text, part);
    }
    shape.push_back(size);
  }
  CheckShape(shape);
  return shape;
}

void CheckShape(const Shape& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  int64_t elements = 1;
  for (int64_t size : shape) {
    if (size < 0) Fail("shape {} has a negative size", shape);
    if (__builtin_mul_overflow(elements, std::max<int64_t>(size, 1), &elements) ||
        elements > kMaxElements) {
      Fail("shape {} is too large: its sizes multiply to more than 2^56", shape);
    }
  }
}

Dims ContiguousStrides(const Shape& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

int NormalizeDim(int64_t dim, int ndim, std::string_view who) {
  if (dim < -ndim || dim >= ndim) {
    Fail("{}: dim {} is out of range for a tensor of {} dims", who, dim, ndim);
  }
  return static_cast<int>(dim < 0 ? dim + ndim : dim);
}

}  // namespace weft
