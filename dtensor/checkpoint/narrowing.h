#pragma once

#include <cstdint>
#include <string_view>

#include "weft/base/dtype.h"

namespace weft::internal {

// Whether `from` has finite values that become infinite as `to`.
bool CanOverflow(DType from, DType to);

// Throws, naming `what`, if one of `count` elements in host memory is such a value.
void CheckNarrowing(std::string_view what, const void* data, int64_t count, DType from, DType to);

}  // namespace weft::internal
