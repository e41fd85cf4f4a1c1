#pragma once

#include <string_view>
#include <vector>

#include "weft/dtensor/dtensor.h"

// Products of tensors of one dtype. Splitting a contracted dim leaves a Partial, with no traffic.
namespace weft {

// The last two dims multiply, and the others broadcast. A vector on the left is a row, and on the
// right a column.
DTensor Matmul(const DTensor& a, const DTensor& b);

// How a weight's dims lie. The default is PyTorch's [out, in].
struct LinearLayout {
  int in_dims = 1;            // How many of x's last dims are contracted.
  bool inputs_first = false;  // [in..., out...] rather than [out..., in...].
};

// [rows..., in...] to [rows..., out...]. `bias` is [out...] and optional.
DTensor Linear(const DTensor& x, const DTensor& weight, const DTensor& bias = {},
               LinearLayout layout = {});

// Multiplies each group of rows by a weight of its own. `x` is [rows, in] and `weight` is [groups,
// out, in], in floats. The first counts[0] rows are group 0, the next counts[1] are group 1, and so
// on. The counts must add up to the rows, and may be 0.
DTensor GroupedLinear(const DTensor& x, const DTensor& weight, const std::vector<int64_t>& counts);

// NumPy's notation, with "..." and the implicit output. Operands are multiplied from the left.
DTensor Einsum(std::string_view equation, const std::vector<DTensor>& operands);

}  // namespace weft
