#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct CumsumRow {
  // A running sum cannot be formed in levels, so it gets more bits instead.
  using Running = std::conditional_t<kIsFloat<T>, double, uint64_t>;

  const T* x;
  T* out;
  Middle shape;
  bool reverse;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const int64_t outer = row / shape.inner;
    const int64_t start =
        (outer * shape.n + (reverse ? shape.n - 1 : 0)) * shape.inner + row % shape.inner;
    const int64_t step = reverse ? -shape.inner : shape.inner;
    group.Scan(
        shape.n, [&](int64_t i) { return static_cast<Running>(Widen(x[start + i * step])); },
        [&](int64_t i, Running sum) { out[start + i * step] = Convert<T>(sum); });
  }
};

// Computes inclusive running sums along the middle dim of [outer, n, inner], from the far end if
// `reverse`. It takes any dtype but bool.
struct Cumsum {
  static constexpr std::string_view kName = "cumsum";

  const Tensor& x;
  bool reverse;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (x.elements() == 0) return;
    const Middle shape = Middle::Of(x);
    VisitNumber(x.dtype(), [&]<typename T>(T) {
      const CumsumRow<T> body = {x.data<T>(), out.data<T>(), shape, reverse};
      if (shape.inner == 1) {
        loops.Rows(shape.outer, shape.n, body);
      } else {
        loops.ForEach(shape.outer * shape.inner, shape.n, RowPerThread<CumsumRow<T>>{body});
      }
    });
  }
};

}  // namespace weft::kernels
