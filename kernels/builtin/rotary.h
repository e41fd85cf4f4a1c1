#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

// A row holds all the heads of one position.
template <typename T>
struct RotaryRow {
  const T* x;
  const Wide<T>* frequencies;
  T* out;
  int64_t positions, heads, half, first;
  bool inverse;
  const int64_t* given;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;
    const auto position = static_cast<W>(given != nullptr ? given[row] : first + row % positions);
    group.ForEach(half, [&](int64_t i) {
      const W angle = position * frequencies[i];
      const W cos = std::cos(angle);
      const W sin = inverse ? -std::sin(angle) : std::sin(angle);
      for (int64_t head = 0; head < heads; ++head) {
        const int64_t at = (row * heads + head) * 2 * half + i;
        const W a = Widen(x[at]);
        const W b = Widen(x[at + half]);
        out[at] = Round<T>(a * cos - b * sin);
        out[at + half] = Round<T>(b * cos + a * sin);
      }
    });
  }
};

// Rotary position embedding of [batch, positions, heads, dim]. It turns each pair (i, i + dim / 2)
// by the angle (first + position) * frequencies[i], or back by that angle if `inverse`. The
// frequencies have the Widened dtype.
struct Rotary {
  static constexpr std::string_view kName = "rotary";

  const Tensor &x, &frequencies;
  int64_t first;
  bool inverse;
  const Tensor& out;
  // If this is defined, it has an i64 for each [batch, position], which replaces first + position.
  Tensor positions = {};

  Cost cost() const { return OnePassOver(x, frequencies, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (x.elements() == 0) return;
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      loops.Rows(x.size(0) * x.size(1), x.size(2) * x.size(3),
                 RotaryRow<T>{x.data<T>(), frequencies.data<Wide<T>>(), out.data<T>(), x.size(1),
                              x.size(2), x.size(3) / 2, first, inverse, positions.data<int64_t>()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
