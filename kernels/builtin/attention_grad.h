#pragma once

#include "weft/kernels/builtin/attention.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {
namespace attention {

// Computes each row's dot product of dout and out, which is the mean gradient of its probabilities.
template <typename T>
struct MeanGradient {
  const T *out, *dout;
  Wide<T>* means;
  int64_t dim;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const Wide<T> dot = FoldLine(
        group, dim, SumReducer<Wide<T>>{}, [](int64_t, T a, T b) { return Widen(a) * Widen(b); },
        LineAt(out + row * dim), LineAt(dout + row * dim));
    Once(group, [&] { means[row] = dot; });
  }
};

// Returns a scratch buffer with the MeanGradient of every row.
template <typename T, typename Loops>
auto MeanGradients(Loops& loops, const Problem<T>& p, const T* dout) {
  auto means = loops.template Scratch<Wide<T>>(p.heads * p.rows);
  loops.Rows(p.heads * p.rows, p.dim, MeanGradient<T>{p.out, dout, means.get(), p.dim});
  return means;
}

// What the two passes of the gradient share. The scores are computed twice, by tiles of rows for
// dquery and by tiles of keys for dkey and dvalue, so that every sum has one owner and no atomic
// adds are needed.
template <typename T>
struct Backward {
  using W = Wide<T>;

  Problem<T> p;
  const T* dout;
  const W* means;
  T *dquery, *dkey, *dvalue;

  struct Memory {
    Row<W>* info;
    Matrix<W> q, dout, k, v, weights, dscores;
    Arena<W> rest;
  };

  WEFT_INLINE Memory Divide(std::byte* memory) const {
    Arena<W> arena = {memory};
    return {arena.Rows(p.row_tile),
            arena.Take(p.row_tile, p.dim),
            arena.Take(p.row_tile, p.dim),
            arena.Take(p.key_tile, p.dim),
            arena.Take(p.key_tile, p.dim),
            arena.Take(p.row_tile, p.key_tile),
            arena.Take(p.row_tile, p.key_tile),
            arena};
  }

  // Loads the queries and dout of one tile of rows, and returns how many rows it has.
  template <typename Group>
  WEFT_INLINE int LoadRows(const Group& group, const Memory& t, int64_t head, int64_t first) const {
    const auto m = static_cast<int>(Least(p.rows - first, p.row_tile));
    p.LoadRows(group, head, first, m, t.info, t.q);
    p.LoadVectors(group, m, [&](int i) { return dout + t.info[i].number * p.dim; }, t.dout);
    return m;
  }

  // Fills `weights`, the probabilities after dropout, and `dscores`.
  template <typename Group>
  WEFT_INLINE void Differentiate(const Group& group, const Memory& t, int m, int n,
                                 int64_t first) const {
    Multiply<2, 1>(group, m, n, p.dim, t.q, t.k.Transposed(), SkipNone{},
                   [&](int i, int j, W dot) { t.weights(i, j) = dot; });
    Multiply<2, 1>(group, m, n, p.dim, t.dout, t.v.Transposed(), SkipNone{},
                   [&](int i, int j, W dot) { t.dscores(i, j) = dot; });
    ForEachCell(group, m, n, [&](int i, int j) {
      const Row<W>& row = t.info[i];
      const W score = p.Score(row, first + j, t.weights(i, j));
      if (score == Lowest<W>()) {
        t.weights(i, j) = t.dscores(i, j) = 0;
        return;
      }
      const W probability = p.Probability(row, score);
      const W kept = p.Kept(row, first + j);
      t.weights(i, j) = probability * kept;
      t.dscores(i, j) = probability * (t.dscores(i, j) * kept - means[row.number]) * p.scale;
    });
  }
};

template <typename T>
struct QueryGradient {
  using W = Wide<T>;

  Backward<T> b;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t tile, std::byte* memory) const {
    const Problem<T>& p = b.p;
    auto t = b.Divide(memory);
    const Matrix<W> sums = t.rest.Take(p.row_tile, p.dim);
    const int64_t per_head = CeilDiv(p.rows, p.row_tile);
    const int64_t head = tile / per_head;
    const int64_t first_row = tile % per_head * p.row_tile;
    const int m = b.LoadRows(group, t, head, first_row);
    ForEachCell(group, m, p.dim, [&](int i, int d) { sums(i, d) = 0; });

    const KeyRange seen = p.KeysOfRows(head, first_row, m);
    for (int64_t first = seen.begin; first < seen.end; first += p.key_tile) {
      const auto n = static_cast<int>(Least(seen.end - first, p.key_tile));
      p.LoadKeys(group, head, first, n, t.k, t.v);
      b.Differentiate(group, t, m, n, first);
      Multiply<4, 2>(group, m, p.dim, n, t.dscores, t.k, SkipZeros{},
                     [&](int i, int d, W dot) { sums(i, d) += dot; });
    }
    ForEachCell(group, m, p.dim, [&](int i, int d) {
      b.dquery[t.info[i].number * p.dim + d] = Round<T>(sums(i, d));
    });
  }
};

template <typename T>
struct KeyGradient {
  using W = Wide<T>;

  Backward<T> b;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t tile, std::byte* memory) const {
    const Problem<T>& p = b.p;
    auto t = b.Divide(memory);
    const Matrix<W> dk = t.rest.Take(p.key_tile, p.dim);
    const Matrix<W> dv = t.rest.Take(p.key_tile, p.dim);
    const int64_t per_head = CeilDiv(p.keys, p.key_tile);
    const int64_t head = tile / per_head;
    const int64_t first = tile % per_head * p.key_tile;
    const auto owned = static_cast<int>(Least(p.keys - first, p.key_tile));
    ForEachCell(group, owned, p.dim, [&](int j, int d) { dk(j, d) = dv(j, d) = 0; });

    bool loaded = false;
    for (int64_t row = 0; row < p.rows; row += p.row_tile) {
      const KeyRange seen = p.KeysOfRows(head, row, Least(p.rows - row, p.row_tile));
      if (seen.Within({first, first + owned}).size() == 0) continue;
      if (!loaded) p.LoadKeys(group, head, first, owned, t.k, t.v);
      loaded = true;
      const int m = b.LoadRows(group, t, head, row);
      b.Differentiate(group, t, m, owned, first);
      Multiply<4, 2>(group, owned, p.dim, m, t.dscores.Transposed(), t.q, SkipZeros{},
                     [&](int j, int d, W dot) { dk(j, d) += dot; });
      Multiply<4, 2>(group, owned, p.dim, m, t.weights.Transposed(), t.dout, SkipZeros{},
                     [&](int j, int d, W dot) { dv(j, d) += dot; });
    }
    const int64_t start = (head / p.kv_heads * p.keys + first) * p.kv_heads + head % p.kv_heads;
    ForEachCell(group, owned, p.dim, [&](int j, int d) {
      const int64_t at = (start + j * p.kv_heads) * p.dim + d;
      b.dkey[at] = Round<T>(dk(j, d));
      b.dvalue[at] = Round<T>(dv(j, d));
    });
  }
};

}  // namespace attention

// Computes the gradients of Attention, given the `out` and `log_sum_exp` that it wrote.
struct AttentionGrad {
  static constexpr std::string_view kName = "attention_grad";

  const AttentionArgs& args;
  const AttentionTensors& tensors;
  const Tensor &dout, &dquery, &dkey, &dvalue;

  // It forms the scores again and then four more products, where the forward pass has two in all.
  Cost cost() const {
    Cost cost = Attention{args, tensors}.cost();
    cost.bytes *= 2;
    cost.flops = cost.flops / 2 * 5;
    return cost;
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(tensors.query.dtype(), [&]<typename T>(T) {
      const attention::Problem<T> p(args, tensors, attention::Pass::kGradient);
      const auto means = attention::MeanGradients(loops, p, dout.data<T>());
      const attention::Backward<T> backward = {
          p, dout.data<T>(), means.get(), dquery.data<T>(), dkey.data<T>(), dvalue.data<T>()};
      loops.Tiles(p.heads * CeilDiv(p.rows, p.row_tile), p.row_tile * p.keys * p.dim, p.Bytes(true),
                  attention::QueryGradient<T>{backward});
      loops.Tiles(p.heads * CeilDiv(p.keys, p.key_tile), p.key_tile * p.rows * p.dim, p.Bytes(true),
                  attention::KeyGradient<T>{backward});
    });
  }

  bool fast_on_cpu() const { return Attention{args, tensors}.fast_on_cpu(); }
  void RunOnCpu(Cpu& cpu) const;

  static GpuBody gpu_body() { return GpuBody::kCudnn; }
  bool fast_on_gpu() const { return !args.in_order && attention::SuitsLibrary(args, tensors); }
  template <typename Loops>
  void RunOnGpu(Loops& loops) const {
    const attention::Gradients gradients = {dout, dquery, dkey, dvalue};
    if (!attention::RunInLibrary(loops, args, tensors, &gradients)) Portable(loops);
  }
};

}  // namespace weft::kernels
