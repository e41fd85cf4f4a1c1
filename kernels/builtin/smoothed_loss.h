#pragma once

#include "weft/kernels/kernel.h"

// Cross-entropy against a smoothed target, for the classes [first, first + n) of logits that are
// [rows, n]. In row r the target gives class c the mass
//
//   q[r, c] = spread[c] + (first + c == target[r] ? peak[r] : 0).
//
// `target` is i64. Every other tensor but the logits and their gradient has the Widened dtype.
namespace weft::kernels {

template <typename W>
struct SmoothedRows {
  const W* log_sum_exp;
  const int64_t* target;
  const W *peak, *spread;
  int64_t first, n;
};

// The arguments that the loss and its gradient share.
struct SmoothedTarget {
  const Tensor &log_sum_exp, &target, &peak, &spread;
  int64_t first;

  template <typename W>
  SmoothedRows<W> Rows() const {
    return {log_sum_exp.data<W>(), target.data<int64_t>(), peak.data<W>(), spread.data<W>(), first,
            spread.elements()};
  }
  int64_t bytes() const { return BytesOf(log_sum_exp, target, peak, spread); }
};

template <typename T>
struct SmoothedLossRow {
  using W = Wide<T>;

  const T* x;
  SmoothedRows<W> rows;
  W* loss;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const W shift = rows.log_sum_exp[row];
    const T* logits = x + row * rows.n;
    const W spread = SumLine<W>(
        group, rows.n, [&](W logit, W mass) { return mass * (shift - logit); }, LineAt(logits),
        LineAt(rows.spread));
    Once(group, [&] {
      const int64_t hot = rows.target[row] - rows.first;
      const bool here = hot >= 0 && hot < rows.n;
      loss[row] = spread + (here ? rows.peak[row] * (shift - Widen(logits[hot])) : 0);
    });
  }
};

// Computes loss[r], the sum over c of q[r, c] * (log_sum_exp[r] - x[r, c]).
struct SmoothedLoss {
  static constexpr std::string_view kName = "smoothed_loss";

  const Tensor& x;
  SmoothedTarget q;
  const Tensor& loss;

  Cost cost() const { return {.dtype = x.dtype(), .bytes = BytesOf(x, loss) + q.bytes()}; }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      loops.Rows(x.size(0), x.size(1),
                 SmoothedLossRow<T>{x.data<T>(), q.Rows<Wide<T>>(), loss.data<Wide<T>>()});
    });
  }
};

template <typename T>
struct SmoothedLossGradRow {
  using W = Wide<T>;

  const T* x;
  SmoothedRows<W> rows;
  const W *total, *scale;
  T* dx;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const W shift = rows.log_sum_exp[row], peak = rows.peak[row];
    const W mass = total[row], factor = scale[row];
    const int64_t hot = rows.target[row] - rows.first;
    const auto gradient = [&](int64_t i, T logit, W spread) {
      const W error = mass * std::exp(Widen(logit) - shift) - (spread + (i == hot ? peak : 0));
      return Round<T>(factor == 0 ? 0 : error * factor);
    };
    MapLine(group, rows.n, LineAt(dx + row * rows.n), gradient, LineAt(x + row * rows.n),
            LineAt(rows.spread));
  }
};

// Computes dx[r, c] = (total[r] * exp(x[r, c] - log_sum_exp[r]) - q[r, c]) * scale[r], and 0 in the
// rows whose scale is 0. `total` is the sum of q over all classes.
struct SmoothedLossGrad {
  static constexpr std::string_view kName = "smoothed_loss_grad";

  const Tensor& x;
  SmoothedTarget q;
  const Tensor &total, &scale, &dx;

  Cost cost() const {
    return {.dtype = x.dtype(), .bytes = BytesOf(x, total, scale, dx) + q.bytes()};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      using W = Wide<T>;
      LaunchRows(loops, x,
                 SmoothedLossGradRow<T>{x.data<T>(), q.Rows<W>(), total.data<W>(), scale.data<W>(),
                                        dx.data<T>()});
    });
  }
};

}  // namespace weft::kernels
