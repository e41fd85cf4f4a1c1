#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "weft/kernels/builtin/attention_tiles.h"

namespace weft::kernels::attention {

// The portable forward pass for AttentionArgs::in_order. A group takes one query, and reads only
// the keys that it sees, in stretches that start at the first of them. So a token gets the same
// bits in training, in a prompt and in a decoding step.
template <typename T>
struct ForwardInOrder {
  using W = Wide<T>;
  static constexpr int kStretch = 256;
  Problem<T> p;

  WEFT_INLINE W ScoreOf(const Row<W>& row, int64_t head, int64_t key) const {
    const T *query = p.query + row.query, *vector = p.KeyAt(head, key);
    W dot = 0;
    for (int d = 0; d < p.dim; ++d) dot = std::fma(Widen(query[d]), Widen(vector[d]), dot);
    return p.Score(row, key, dot);
  }

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t tile, std::byte* memory) const {
    const int64_t head = tile / p.rows;
    const Row<W> row = p.RowAt(head, tile % p.rows);
    const int64_t begin = row.visible.begin, end = row.visible.end;
    W* const weights = reinterpret_cast<W*>(memory);
    W* const sums = weights + kStretch;
    const W max = group.Fold(end - begin, ExtremeReducer<W>{true},
                             [&](int64_t j) { return ScoreOf(row, head, begin + j); });
    group.ForEach(p.dim, [&](int d) { sums[d] = 0; });
    W total = 0;
    for (int64_t first = begin; first < end && max != Lowest<W>(); first += kStretch) {
      const int64_t n = Least(end - first, kStretch);
      total += group.Fold(n, SumReducer<W>{}, [&](int64_t j) {
        const W term = std::exp(ScoreOf(row, head, first + j) - max);
        weights[j] = term * p.Kept(row, first + j);
        return term;
      });
      group.Sync();
      group.ForEach(p.dim, [&](int d) {
        const T* values = p.ValueAt(head, first) + d;
        W sum = 0;
        for (int64_t j = 0; j < n; ++j) {
          if (weights[j] != 0)
            sum = std::fma(weights[j], Widen(values[j * p.value_strides[1]]), sum);
        }
        sums[d] += sum;
      });
      group.Sync();
    }
    group.ForEach(p.dim, [&](int d) {
      p.out[row.number * p.dim + d] = Round<T>(total == 0 ? 0 : sums[d] / total);
    });
    Once(group, [&] { p.log_sum_exp[row.number] = max + std::log(total); });
  }
};

template <typename Loops, typename T>
void LaunchInOrder(Loops& loops, const Problem<T>& p) {
  const int64_t bytes = (ForwardInOrder<T>::kStretch + p.dim) * sizeof(Wide<T>);
  loops.Tiles(p.heads * p.rows, p.keys * p.dim, bytes, ForwardInOrder<T>{p});
}

}  // namespace weft::kernels::attention
