#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct CrossEntropyRow {
  const T* x;
  const int64_t* target;
  Wide<T>*loss, *log_sum_exp;
  int64_t n;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using Reducer = LogSumExpReducer<Wide<T>>;
    const auto total = FoldLine(
        group, n, Reducer{},
        [](int64_t, T value) { return typename Reducer::State{Widen(value), 1}; },
        LineAt(x + row * n));
    Once(group, [&] {
      const int64_t hot = target[row];
      log_sum_exp[row] = total.max + std::log(total.sum);
      loss[row] = log_sum_exp[row] - (hot >= 0 && hot < n ? Widen(x[row * n + hot]) : 0);
    });
  }
};

// Computes each row's log-sum-exp, and that less x[r, target[r]], in one pass over [rows, n].
// `target` is i64, and the results have the Widened dtype.
struct CrossEntropy {
  static constexpr std::string_view kName = "cross_entropy";

  const Tensor &x, &target, &loss, &log_sum_exp;

  Cost cost() const { return OnePassOver(x, target, loss, log_sum_exp); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    loops.CheckIndices(target.data<int64_t>(), x.size(0), {0, x.size(1), "cross_entropy"});
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      loops.Rows(x.size(0), x.size(1),
                 CrossEntropyRow<T>{x.data<T>(), target.data<int64_t>(), loss.data<Wide<T>>(),
                                    log_sum_exp.data<Wide<T>>(), x.size(1)});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()) && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct CrossEntropyGradRow {
  const T* x;
  const Wide<T>*log_sum_exp, *scale;
  const int64_t* target;
  T* dx;
  int64_t n, first;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;
    const W shift = log_sum_exp[row];
    const W factor = scale[row];
    const int64_t hot = target[row];
    const auto gradient = [&](int64_t i, T value) {
      const W error = std::exp(Widen(value) - shift) - (first + i == hot ? 1 : 0);
      return Round<T>(factor == 0 ? 0 : error * factor);
    };
    MapLine(group, n, LineAt(dx + row * n), gradient, LineAt(x + row * n));
  }
};

// Computes dx[r, c] = (exp(x[r, c] - log_sum_exp[r]) - (first + c == target[r])) * scale[r], and 0
// in the rows whose scale is 0. `target` is i64, and `log_sum_exp` and `scale` have the Widened
// dtype.
struct CrossEntropyGrad {
  static constexpr std::string_view kName = "cross_entropy_grad";

  const Tensor &x, &log_sum_exp, &target, &scale;
  int64_t first;
  const Tensor& dx;

  Cost cost() const { return OnePassOver(x, log_sum_exp, target, scale, dx); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchRows(
          loops, x,
          CrossEntropyGradRow<T>{x.data<T>(), log_sum_exp.data<Wide<T>>(), scale.data<Wide<T>>(),
                                 target.data<int64_t>(), dx.data<T>(), x.size(1), first});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
