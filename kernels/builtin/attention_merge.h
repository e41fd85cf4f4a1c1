#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {
namespace attention {

// Returns log(exp(a) + exp(b)), which is -inf if both are.
template <typename W>
WEFT_INLINE W LogAddExp(W a, W b) {
  const W larger = a > b ? a : b;
  if (larger == Lowest<W>()) return larger;
  return larger + std::log(std::exp(a - larger) + std::exp(b - larger));
}

template <typename T>
struct MergeRow {
  using W = Wide<T>;

  const T* part;
  const W *part_log_sum_exp, *log_sum_exp;
  W* out;
  int64_t dim;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    if (part_log_sum_exp[row] == Lowest<W>()) return;
    const W total = LogAddExp(log_sum_exp[row], part_log_sum_exp[row]);
    const W old_share = std::exp(log_sum_exp[row] - total);
    const W new_share = std::exp(part_log_sum_exp[row] - total);
    WriteLine(
        group, dim, out + row * dim, [&](W a, W b) { return a * old_share + b * new_share; },
        LineAt(out + row * dim), LineAt(part + row * dim));
  }
};

template <typename W>
struct MergeStatistic {
  const W* part;
  W* total;

  WEFT_INLINE void operator()(int64_t i) const { total[i] = LogAddExp(total[i], part[i]); }
};

}  // namespace attention

// Takes Attention's results for some keys, in `out` and `log_sum_exp`, and its results for other
// keys. It updates the first two to the results for all of those keys. Only `part` may be narrower
// than the Widened dtype.
struct AttentionMerge {
  static constexpr std::string_view kName = "attention_merge";

  const Tensor &part, &part_log_sum_exp, &out, &log_sum_exp;

  Cost cost() const { return OnePassOver(part, part_log_sum_exp, out, out, log_sum_exp); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(part.dtype(), [&]<typename T>(T) {
      using W = Wide<T>;
      const int64_t rows = log_sum_exp.elements(), dim = part.shape().back();
      loops.Rows(rows, dim,
                 attention::MergeRow<T>{part.data<T>(), part_log_sum_exp.data<W>(),
                                        log_sum_exp.data<W>(), out.data<W>(), dim});
      loops.ForEach(
          rows, 8, attention::MergeStatistic<W>{part_log_sum_exp.data<W>(), log_sum_exp.data<W>()});
    });
  }
};

}  // namespace weft::kernels
