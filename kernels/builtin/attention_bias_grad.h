#pragma once

#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {
namespace attention {

// Computes one element of the bias's gradient, by adding up the scores that it was broadcast to.
template <typename T>
struct BiasGradient {
  using W = Wide<T>;

  Problem<T> p;
  const T* dout;
  const W* means;
  W* dbias;
  int64_t batch;
  int64_t shape[5];  // Each size is that of the scores, or 1.

  WEFT_INLINE void operator()(int64_t element) const {
    const int64_t scores[] = {batch, p.queries, p.kv_heads, p.group_size, p.keys};
    int64_t copies = 1;
    for (int d = 0; d < 5; ++d) copies *= shape[d] == 1 ? scores[d] : 1;
    W sum = 0;
    for (int64_t copy = 0; copy < copies; ++copy) {
      int64_t at[5], own = element, other = copy;
      for (int d = 4; d >= 0; --d) {
        int64_t& rest = shape[d] == 1 ? other : own;
        at[d] = rest % scores[d];
        rest /= scores[d];
      }
      sum += ScoreGradient(at[0] * p.kv_heads + at[2], at[1] * p.group_size + at[3], at[4]);
    }
    dbias[element] = sum;
  }

  WEFT_INLINE W ScoreGradient(int64_t head, int64_t index, int64_t key) const {
    const Row<W> row = p.RowAt(head, index);
    if (!row.visible.Contains(key)) return 0;
    const W score = p.Score(row, key, Dot(p.query + row.query, p.KeyAt(head, key)));
    if (score == Lowest<W>()) return 0;
    const W dweight = Dot(dout + row.number * p.dim, p.ValueAt(head, key)) * p.Kept(row, key);
    return p.Probability(row, score) * (dweight - means[row.number]);
  }

  WEFT_INLINE W Dot(const T* a, const T* b) const {
    W sum = 0;
    for (int d = 0; d < p.dim; ++d) sum += Widen(a[d]) * Widen(b[d]);
    return sum;
  }
};

}  // namespace attention

// Computes the gradient of Attention with respect to its bias. `dbias` has the bias's shape before
// it was broadcast, so no memory is needed for all the scores.
struct AttentionBiasGrad {
  static constexpr std::string_view kName = "attention_bias_grad";

  const AttentionArgs& args;
  const AttentionTensors& tensors;
  const Tensor &dout, &dbias;

  Cost cost() const { return Attention{args, tensors}.cost(); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(tensors.query.dtype(), [&]<typename T>(T) {
      const attention::Problem<T> p(args, tensors, attention::Pass::kGradient);
      const auto means = attention::MeanGradients(loops, p, dout.data<T>());
      attention::BiasGradient<T> body = {
          p, dout.data<T>(), means.get(), dbias.data<Wide<T>>(), tensors.query.size(0), {}};
      std::copy_n(dbias.shape().begin(), 5, body.shape);
      loops.ForEach(dbias.elements(), 4 * p.dim, body);
    });
  }
};

}  // namespace weft::kernels
