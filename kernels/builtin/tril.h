#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct TrilRow {
  const T* x;
  T* out;
  int64_t rows, columns, diagonal;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t line) const {
    const int64_t row = line % rows;
    MapLine(
        group, columns, LineAt(out + line * columns),
        [&](int64_t column, T value) { return column - row <= diagonal ? value : T{0}; },
        LineAt(x + line * columns));
  }
};

// Keeps the elements of [batch, rows, columns] with column - row <= diagonal, and zeroes the rest.
struct Tril {
  static constexpr std::string_view kName = "tril";

  const Tensor& x;
  int64_t diagonal;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (x.elements() == 0) return;
    VisitBits(x.dtype(), [&]<typename T>(T) {
      loops.Rows(x.size(0) * x.size(1), x.size(2),
                 TrilRow<T>{x.data<T>(), out.data<T>(), x.size(1), x.size(2), diagonal});
    });
  }
};

}  // namespace weft::kernels
