#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct SoftmaxRow {
  const T* x;
  T* out;
  int64_t n;
  bool log;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;
    const auto in = LineAt(x + row * n);
    const W max = FoldLine(
        group, n, ExtremeReducer<W>{true}, [](int64_t, T value) { return Widen(value); }, in);
    const W sum = SumLine<W>(group, n, [&](W value) { return std::exp(value - max); }, in);
    if (log) {
      const W log_sum = std::log(sum);
      WriteLine(group, n, out + row * n, [&](W value) { return value - max - log_sum; }, in);
    } else {
      const W inverse = 1 / sum;
      WriteLine(
          group, n, out + row * n, [&](W value) { return std::exp(value - max) * inverse; }, in);
    }
  }
};

// Computes the softmax of each row of [rows, n], or its logarithm if `log`.
struct Softmax {
  static constexpr std::string_view kName = "softmax";

  const Tensor& x;
  bool log;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, x, SoftmaxRow<T>{x.data<T>(), out.data<T>(), x.size(1), log});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()) && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct SoftmaxGradRow {
  const T *y, *dy;
  T* dx;
  int64_t n;
  bool log;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;
    const auto ys = LineAt(y + row * n);
    const auto dys = LineAt(dy + row * n);
    const W sum = SumLine<W>(group, n, [&](W p, W d) { return log ? d : p * d; }, ys, dys);
    WriteLine(
        group, n, dx + row * n,
        [&](W p, W d) { return log ? d - std::exp(p) * sum : p * (d - sum); }, ys, dys);
  }
};

// Computes the gradient of Softmax from its output `y`.
struct SoftmaxGrad {
  static constexpr std::string_view kName = "softmax_grad";

  const Tensor &y, &dy;
  bool log;
  const Tensor& dx;

  Cost cost() const { return OnePassOver(y, dy, dx); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(y.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, y,
                 SoftmaxGradRow<T>{y.data<T>(), dy.data<T>(), dx.data<T>(), y.size(1), log});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(y.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
