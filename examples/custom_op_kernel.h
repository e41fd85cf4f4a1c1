#pragma once

#include "weft/kernels/kernel.h"

namespace example {

using namespace weft::kernels;

// The work of one row. Every thread of a group runs it: one thread on a CPU, and a block on a GPU.
template <typename T>
struct DotOfRow {
  const T *a, *b;
  T* out;
  int64_t columns;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;  // 16-bit floats are computed in f32.
    const W dot = SumLine<W>(
        group, columns, [](W x, W y) { return x * y; }, LineAt(a + row * columns),
        LineAt(b + row * columns));
    Once(group, [&] { out[row] = Round<T>(dot); });
  }
};

// Computes the dot product of each row of `a` with that row of `b`. Both are contiguous matrices.
struct RowDotKernel {
  static constexpr std::string_view kName = "row_dot";

  const weft::Tensor &a, &b, &out;

  Cost cost() const {
    return {.dtype = a.dtype(), .bytes = BytesOf(a, b, out), .flops = 2 * a.elements()};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(a.dtype(), [&]<typename T>(T) {
      loops.Rows(a.size(0), a.size(1),
                 DotOfRow<T>{a.data<T>(), b.data<T>(), out.data<T>(), a.size(1)});
    });
  }
};

}  // namespace example
