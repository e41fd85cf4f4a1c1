#pragma once

#include "weft/kernels/builtin/attention_tiles.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {
namespace attention {

// Computes one tile, which is up to row_tile rows of one head, with a running softmax.
template <typename T>
struct Forward {
  using W = Wide<T>;

  Problem<T> p;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t tile, std::byte* memory) const {
    Arena<W> arena = {memory};
    Row<W>* info = arena.Rows(p.row_tile);
    const Matrix<W> q = arena.Take(p.row_tile, p.dim);
    const Matrix<W> sums = arena.Take(p.row_tile, p.dim);
    const Matrix<W> k = arena.Take(p.key_tile, p.dim);
    const Matrix<W> v = arena.Take(p.key_tile, p.dim);
    const Matrix<W> s = arena.Take(p.row_tile, p.key_tile);

    const int64_t per_head = CeilDiv(p.rows, p.row_tile);
    const int64_t head = tile / per_head;
    const int64_t first_row = tile % per_head * p.row_tile;
    const auto m = static_cast<int>(Least(p.rows - first_row, p.row_tile));
    p.LoadRows(group, head, first_row, m, info, q);
    ForEachCell(group, m, p.dim, [&](int i, int d) { sums(i, d) = 0; });

    const KeyRange seen = p.KeysOfRows(head, first_row, m);
    for (int64_t first = seen.begin; first < seen.end; first += p.key_tile) {
      const auto n = static_cast<int>(Least(seen.end - first, p.key_tile));
      p.LoadKeys(group, head, first, n, k, v);
      Multiply(group, m, n, p.dim, q, k.Transposed(), SkipNone{}, [&](int i, int j, W dot) {
        s(i, j) = info[i].visible.Contains(first + j) ? dot * p.scale : Lowest<W>();
      });
      Weigh(group, info, m, n, first, s);
      // A key that is seen passes a NaN on, even if dropout or underflow leaves it no weight.
      const auto unseen = [&](int i, int j, W factor) {
        return factor == 0 && !info[i].visible.Contains(first + j);
      };
      Multiply(group, m, p.dim, n, s, v, unseen,
               [&](int i, int d, W dot) { sums(i, d) = sums(i, d) * info[i].rescale + dot; });
    }

    group.ForEach(
        m, [&](int i) { p.log_sum_exp[info[i].number] = info[i].max + std::log(info[i].sum); });
    ForEachCell(group, m, p.dim, [&](int i, int d) {
      p.out[info[i].number * p.dim + d] = Round<T>(info[i].sum == 0 ? 0 : sums(i, d) / info[i].sum);
    });
  }

  // Turns scores into weights relative to each row's largest score so far.
  template <typename Group>
  WEFT_INLINE void Weigh(const Group& group, Row<W>* info, int m, int n, int64_t first,
                         Matrix<W> s) const {
    const auto weight = [](W score, W max) -> W {
      return score == Lowest<W>() ? 0 : std::exp(score - max);
    };
    group.ForEach(m, [&](int i) {
      W max = info[i].max;
      for (int j = 0; j < n; ++j) max = Larger(max, s(i, j));
      info[i].rescale = weight(info[i].max, max);
      info[i].max = max;
    });
    group.Sync();
    ForEachCell(group, m, n, [&](int i, int j) { s(i, j) = weight(s(i, j), info[i].max); });
    group.ForEach(m, [&](int i) {
      W sum = 0;
      for (int j = 0; j < n; ++j) sum += s(i, j);
      info[i].sum = info[i].sum * info[i].rescale + sum;
    });
    group.Sync();
    if (p.threshold == 0) return;
    ForEachCell(group, m, n, [&](int i, int j) { s(i, j) *= p.Kept(info[i], first + j); });
  }
};

}  // namespace attention

// Computes scaled dot-product attention, in memory that is linear in the length of the sequence. It
// writes `out` and `log_sum_exp`. A query that sees no key gets zeros.
struct Attention {
  static constexpr std::string_view kName = "attention";

  const AttentionArgs& args;
  const AttentionTensors& tensors;

  // Only the keys that a query sees are counted, in each of the two products.
  Cost cost() const {
    const Tensor& query = tensors.query;
    const AttentionMask mask(args, tensors);
    int64_t pairs = 0, keys = 0;
    for (int64_t batch = 0; batch < query.size(0); ++batch) {
      pairs += mask.CountPairs(batch, 0, query.size(1));
      keys += mask.KeysOfQueries(batch, 0, query.size(1)).size();
    }
    const int64_t key_elements = query.size(2) * query.size(4);
    return {.dtype = query.dtype(),
            .bytes = BytesOf(query, tensors.out, tensors.log_sum_exp) +
                     2 * keys * key_elements * SizeOf(query.dtype()),
            .flops = 4 * pairs * key_elements * query.size(3),
            .rate = RateClass::kAttention};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(tensors.query.dtype(), [&]<typename T>(T) {
      const attention::Problem<T> p(args, tensors, /*gradient=*/false);
      loops.Tiles(p.heads * CeilDiv(p.rows, p.row_tile), p.row_tile * p.keys * p.dim,
                  p.Bytes(false), attention::Forward<T>{p});
    });
  }

  bool fast_on_cpu() const {
    return ComputesInF32(tensors.query.dtype()) && tensors.query.elements() > 0 &&
           tensors.key.elements() > 0 && (args.dropout == 0 || args.place.strides.back() == 1);
  }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
