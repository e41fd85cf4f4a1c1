#pragma once

#include "weft/kernels/builtin/attention_tiles.h"
#include "weft/kernels/kernel.h"

// weft's own bodies of attention's forward pass.
namespace weft::kernels::attention {

// Returns a score's weight, relative to a score that is at least as large.
template <typename W>
WEFT_INLINE W Weight(W score, W max) {
  return score == Lowest<W>() ? 0 : std::exp(score - max);
}

// Computes one tile, which is up to row_tile rows of one head, with a running softmax. If it is
// split, a tile takes one of `parts` stretches of the keys, and writes to `results` for each row
// its weighted sums, its largest score and the sum of its weights.
template <typename T, bool kSplit>
struct Forward {
  using W = Wide<T>;

  Problem<T> p;
  int parts = 1;
  W* results = nullptr;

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
    const int64_t head = tile / parts / per_head, part = tile % parts;
    const int64_t first_row = tile / parts % per_head * p.row_tile;
    const auto m = static_cast<int>(Least(p.rows - first_row, p.row_tile));
    p.LoadRows(group, head, first_row, m, info, q);
    ForEachCell(group, m, p.dim, [&](int i, int d) { sums(i, d) = 0; });

    KeyRange seen = p.KeysOfRows(head, first_row, m);
    const int64_t stretch = CeilDiv(seen.size(), parts * p.key_tile) * p.key_tile;
    seen = KeyRange{seen.begin + part * stretch, seen.begin + (part + 1) * stretch}.Within(seen);
    for (int64_t first = seen.begin; first < seen.end; first += p.key_tile) {
      const auto n = static_cast<int>(Least(seen.end - first, p.key_tile));
      p.LoadKeys(group, head, first, n, k, v);
      Multiply<kSplit ? 1 : 2, kSplit ? 1 : 2>(
          group, m, n, p.dim, q, k.Transposed(), SkipNone{},
          [&](int i, int j, W dot) { s(i, j) = p.Score(info[i], first + j, dot); });
      Weigh(group, info, m, n, first, s);
      // A key that is seen passes a NaN on, even if dropout or underflow leaves it no weight.
      const auto unseen = [&](int i, int j, W factor) {
        return factor == 0 && !info[i].visible.Contains(first + j);
      };
      Multiply<kSplit ? 1 : 4, kSplit ? 1 : 2>(
          group, m, p.dim, n, s, v, unseen,
          [&](int i, int d, W dot) { sums(i, d) = sums(i, d) * info[i].rescale + dot; });
    }

    if constexpr (kSplit) {
      ForEachCell(group, m, p.dim + 2, [&](int i, int d) {
        results[(info[i].number * parts + part) * (p.dim + 2) + d] = d < p.dim    ? sums(i, d)
                                                                     : d == p.dim ? info[i].max
                                                                                  : info[i].sum;
      });
    } else {
      group.ForEach(
          m, [&](int i) { p.log_sum_exp[info[i].number] = info[i].max + std::log(info[i].sum); });
      ForEachCell(group, m, p.dim, [&](int i, int d) {
        p.out[info[i].number * p.dim + d] =
            Round<T>(info[i].sum == 0 ? 0 : sums(i, d) / info[i].sum);
      });
    }
  }

  // Turns scores into weights relative to each row's largest score so far.
  template <typename Group>
  WEFT_INLINE void Weigh(const Group& group, Row<W>* info, int m, int n, int64_t first,
                         Matrix<W> s) const {
    group.ForEach(m, [&](int i) {
      W max = info[i].max;
      for (int j = 0; j < n; ++j) max = Larger(max, s(i, j));
      info[i].rescale = Weight(info[i].max, max);
      info[i].max = max;
    });
    group.Sync();
    ForEachCell(group, m, n, [&](int i, int j) { s(i, j) = Weight(s(i, j), info[i].max); });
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

// Merges the parts of one row that a split pass has left.
template <typename T>
struct MergeParts {
  using W = Wide<T>;

  const W* results;
  T* out;
  W* log_sum_exp;
  int dim, parts;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const auto part = [&](int64_t i) { return results + (row * parts + i) * (dim + 2); };
    const W max = group.Fold(parts, ExtremeReducer<W>{/*largest=*/true},
                             [&](int64_t i) { return part(i)[dim]; });
    const auto share = [&](int64_t i, int d) { return Weight(part(i)[dim], max) * part(i)[d]; };
    const W sum = group.Fold(parts, SumReducer<W>{}, [&](int64_t i) { return share(i, dim + 1); });
    Once(group, [&] { log_sum_exp[row] = max + std::log(sum); });
    group.ForEach(dim, [&](int d) {
      W total = 0;
      for (int i = 0; i < parts; ++i) total += share(i, d);
      out[row * dim + d] = Round<T>(sum == 0 ? 0 : total / sum);
    });
  }
};

// Runs a forward pass that has too few rows to fill a GPU. Each row's visible keys are cut into
// parts, each part gets a block, and a second launch merges them.
template <typename T, typename Loops>
void LaunchSplit(Loops& loops, const Problem<T>& p) {
  // This is several blocks for each multiprocessor of any present GPU.
  constexpr int64_t kWantedBlocks = 512;
  const int64_t tiles = p.heads * CeilDiv(p.rows, p.row_tile);
  const auto parts =
      static_cast<int>(std::min(CeilDiv(kWantedBlocks, tiles), CeilDiv(p.keys, p.key_tile)));
  const auto results = loops.template Scratch<Wide<T>>(p.heads * p.rows * parts * (p.dim + 2));
  loops.Tiles(tiles * parts, p.row_tile * p.keys * p.dim / parts, p.Bytes(false),
              Forward<T, /*kSplit=*/true>{p, parts, results.get()});
  loops.Rows(p.heads * p.rows, int64_t{16} * p.dim,
             MergeParts<T>{results.get(), p.out, p.log_sum_exp, p.dim, parts});
}

}  // namespace weft::kernels::attention
