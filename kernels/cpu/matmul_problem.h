#pragma once

#include <cstdint>

#include "weft/kernels/tensor.h"

namespace weft::kernels {

// The sizes and strides of Matmul: `batch` times [m, k] by [k, n], into contiguous rows.
struct MatmulProblem {
  struct Strides {
    int64_t batch, row, column;

    friend bool operator==(const Strides&, const Strides&) = default;
  };

  MatmulProblem(const Tensor& left, const Tensor& right, bool with_bias, DType result, bool adds)
      : dtype(left.dtype()),
        wide(result != dtype),
        bias(with_bias),
        accumulate(adds),
        batch(left.ndim() == 3 ? left.size(0) : 1),
        m(left.size(left.ndim() - 2)),
        n(right.shape().back()),
        k(left.shape().back()),
        a(StridesOf(left)),
        b(StridesOf(right)) {}

  friend bool operator==(const MatmulProblem&, const MatmulProblem&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const MatmulProblem& p) {
    return H::combine(std::move(state), p.dtype, p.bias, p.batch, p.m, p.n, p.k, p.a.row, p.b.row);
  }

  DType dtype;
  bool wide;  // Whether the result is f32 although the factors are not.
  bool bias, accumulate;
  int64_t batch, m, n, k;
  Strides a, b;

 private:
  // A dim of size 1 may have any stride, so it gets the one that makes the matrix plainest.
  static Strides StridesOf(const Tensor& x) {
    const int row_dim = x.ndim() - 2;
    const int64_t rows = x.size(row_dim), columns = x.size(row_dim + 1);
    Strides strides = {x.strides()[0], x.strides()[row_dim], x.strides()[row_dim + 1]};
    if (columns == 1) strides.column = 1;
    if (rows == 1) strides.row = strides.column == 1 ? columns : 1;
    if (row_dim == 0 || x.size(0) == 1) {
      strides.batch = std::max(rows * strides.row, columns * strides.column);
    }
    return strides;
  }
};

}  // namespace weft::kernels
