#pragma once

#include <optional>

#include "weft/base/dtype.h"
#include "weft/base/shape.h"

// From weft's row-major products to BLAS's column-major arguments.
namespace weft::kernels {

// How BLAS reads one factor. Distances count elements.
struct GemmFactor {
  bool transposed;
  int64_t leading;  // From one stored column to the next.
  int64_t batch_stride;

  friend bool operator==(const GemmFactor&, const GemmFactor&) = default;
};

// Column-major C[m, n] = op(A)[m, k] op(B)[k, n] + bias[m], `batch` times. C is dense.
struct GemmShape {
  DType dtype;
  int64_t batch, m, n, k;
  GemmFactor a, b;
  bool wide_result = false;  // C and the bias are f32, though A and B are 16-bit.

  DType result_dtype() const { return wide_result ? DType::kF32 : dtype; }
  friend bool operator==(const GemmShape&, const GemmShape&) = default;
};

struct Gemm {
  GemmShape shape;
  const void *a, *b;
  const void* bias;  // Or null.
  void* c;
  bool accumulate = false;  // Whether the product is added to what C holds.
};

// How BLAS can read the transpose of a row-major [rows, columns] or [batch, rows, columns] view
// that is not empty. Nothing if it cannot: it needs a stride of 1, and columns that do not overlap.
std::optional<GemmFactor> AsGemmFactor(const Shape& shape, const Dims& strides);

// The transpose of a row-major `out = left right` is the column-major product of the factors'
// transposes in the other order, so `right` becomes A and `left` becomes B.
GemmShape RowMajorGemm(DType dtype, const Shape& out, int64_t k, GemmFactor left, GemmFactor right);

}  // namespace weft::kernels
