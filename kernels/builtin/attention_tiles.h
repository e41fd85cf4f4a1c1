#pragma once

#include <algorithm>

#include "weft/kernels/builtin/attention_mask.h"
#include "weft/kernels/kernel.h"

// What the portable bodies of attention and of its gradient share. They work on one tile of scores
// at a time. A "head" is one (batch, kv_head), and its "rows" are its (query, group) pairs, so that
// grouped queries share the keys that they load.
namespace weft::kernels::attention {

template <typename W>
struct Matrix {
  W* data;
  int row_stride, column_stride;

  WEFT_INLINE W& operator()(int i, int j) const { return data[i * row_stride + j * column_stride]; }
  WEFT_INLINE Matrix Transposed() const { return {data, column_stride, row_stride}; }
};

// These say which terms a product leaves out, so that a NaN in the other factor does not get
// through.
struct SkipNone {
  template <typename W>
  WEFT_INLINE bool operator()(int /*i*/, int /*l*/, W /*factor*/) const {
    return false;
  }
};
struct SkipZeros {
  template <typename W>
  WEFT_INLINE bool operator()(int /*i*/, int /*l*/, W factor) const {
    return factor == 0;
  }
};

// Calls store(i, j, (a b)[i, j]) for [m, k] times [k, n]. A thread takes kRows by kColumns results,
// which callers choose so that a tile has work for a whole block. Its columns are spread out, so
// that neighbouring threads read neighbouring words. a[i, l] is left out if skip(i, l, a[i, l]).
template <int kRows, int kColumns, typename Group, typename W, typename Skip, typename Store>
WEFT_INLINE void Multiply(const Group& group, int m, int n, int k, Matrix<W> a, Matrix<W> b,
                          const Skip& skip, const Store& store) {
  const int spread = CeilDiv(n, kColumns);
  group.ForEach(CeilDiv(m, kRows) * spread, [&](int block) {
    const int top = block / spread * kRows;
    const int left = block % spread;
    W sums[kRows][kColumns] = {};
    for (int l = 0; l < k; ++l) {
      W right[kColumns];
      WEFT_UNROLL
      for (int j = 0; j < kColumns; ++j) right[j] = b(l, Least(left + j * spread, n - 1));
      WEFT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const int row = Least(top + i, m - 1);
        const W factor = a(row, l);
        if (skip(row, l, factor)) continue;
        WEFT_UNROLL
        for (int j = 0; j < kColumns; ++j) sums[i][j] += factor * right[j];
      }
    }
    WEFT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      WEFT_UNROLL
      for (int j = 0; j < kColumns; ++j) {
        if (top + i < m && left + j * spread < n) store(top + i, left + j * spread, sums[i][j]);
      }
    }
  });
  group.Sync();
}

// Calls fn(i, j) for each element of [m, n].
template <typename Group, typename Fn>
WEFT_INLINE void ForEachCell(const Group& group, int m, int n, const Fn& fn) {
  group.ForEach(m * n, [&](int cell) { fn(cell / n, cell % n); });
  group.Sync();
}

template <typename W>
struct Row {
  int64_t query;     // The offset of its query.
  int64_t bias;      // The offset of its first key's bias.
  int64_t number;    // Its place in log_sum_exp.
  KeyRange visible;  // The keys that it sees.
  int64_t random;    // The position of its first key in the random stream.
  W max, sum, rescale;
};

// Hands out a group's fast memory. An odd pitch keeps a column's words in different banks.
template <typename W>
struct Arena {
  std::byte* next;

  WEFT_INLINE Row<W>* Rows(int count) {
    auto* rows = reinterpret_cast<Row<W>*>(next);
    next += count * sizeof(Row<W>);
    return rows;
  }
  WEFT_INLINE Matrix<W> Take(int m, int n) {
    const Matrix<W> matrix = {reinterpret_cast<W*>(next), n | 1, 1};
    next += m * (n | 1) * sizeof(W);
    return matrix;
  }
};

// What a tile is shaped for. A split pass is a forward pass with few rows, as in decoding.
enum class Pass : uint8_t { kForward, kSplit, kGradient };

template <typename T>
struct Problem {
  using W = Wide<T>;

  // The most fast memory that a group asks for, unless a single row needs more. With heads
  // of 128, tiles are then 32 by 32 forward, 32 by 16 backward, and 64 keys wide when split.
  static constexpr int64_t kTileBytes = 88 << 10;

  Problem(const AttentionArgs& args, const AttentionTensors& t, Pass pass)
      : query(t.query.data<T>()),
        key(t.key.data<T>()),
        value(t.value.data<T>()),
        bias(t.bias.data<W>()),
        out(t.out.data<T>()),
        log_sum_exp(t.log_sum_exp.data<W>()),
        queries(t.query.size(1)),
        kv_heads(t.query.size(2)),
        group_size(t.query.size(3)),
        keys(t.key.size(1)),
        heads(t.query.size(0) * kv_heads),
        rows(queries * group_size),
        dim(static_cast<int>(t.query.size(4))),
        scale(static_cast<W>(args.scale)),
        keep_scale(static_cast<W>(args.dropout < 1 ? 1 / (1 - args.dropout) : 0)),
        mask(args, t),
        threshold(DropoutThreshold(args.dropout)),
        random_key(args.place.key),
        random_first(args.place.first),
        row_tile(static_cast<int>(std::clamp<int64_t>(rows, 1, pass == Pass::kSplit ? 8 : 32))),
        key_tile(static_cast<int>(std::clamp<int64_t>(keys, 1, pass == Pass::kSplit ? 128 : 64))) {
    std::copy_n(t.query.strides().begin(), 4, query_strides);
    std::copy_n(t.key.strides().begin(), 3, key_strides);
    std::copy_n(t.value.strides().begin(), 3, value_strides);
    std::copy(args.place.strides.begin(), args.place.strides.end(), random_strides);
    if (t.bias.defined()) std::copy_n(t.bias.strides().begin(), 4, bias_strides);
    while (Bytes(pass == Pass::kGradient) > kTileBytes && row_tile * key_tile > 1) {
      int& larger = key_tile >= row_tile ? key_tile : row_tile;
      larger = CeilDiv(larger, 2);
    }
  }

  // Returns the bytes that the forward or the backward pass takes from its Arena.
  int64_t Bytes(bool gradient) const {
    const int64_t sums = gradient ? std::max(row_tile, 2 * key_tile) : 0;
    const int64_t vectors = 2 * (row_tile + key_tile) + sums;
    const int64_t scores = (gradient ? 2 : 1) * row_tile * (key_tile | 1);
    return row_tile * sizeof(Row<W>) + (vectors * (dim | 1) + scores) * sizeof(W);
  }

  // Returns the keys that rows [first, first + m) of a head see between them.
  WEFT_INLINE KeyRange KeysOfRows(int64_t head, int64_t first, int64_t m) const {
    if (m == 0) return {0, 0};
    const int64_t first_query = first / group_size, last_query = (first + m - 1) / group_size;
    return mask.KeysOfQueries(head / kv_heads, first_query, last_query - first_query + 1);
  }

  // Describes one row of a head.
  WEFT_INLINE Row<W> RowAt(int64_t head, int64_t index) const {
    const int64_t at[] = {head / kv_heads, index / group_size, head % kv_heads, index % group_size};
    const int64_t number = ((at[0] * queries + at[1]) * kv_heads + at[2]) * group_size + at[3];
    Row<W> row = {0, 0, number, mask.VisibleKeys(at[0], at[1]), random_first, Lowest<W>(), 0, 0};
    WEFT_UNROLL
    for (int d = 0; d < 4; ++d) {
      row.query += at[d] * query_strides[d];
      row.bias += at[d] * bias_strides[d];
      row.random += at[d] * random_strides[d];
    }
    return row;
  }

  WEFT_INLINE const T* KeyAt(int64_t head, int64_t j) const {
    return key + head / kv_heads * key_strides[0] + j * key_strides[1] +
           head % kv_heads * key_strides[2];
  }
  WEFT_INLINE const T* ValueAt(int64_t head, int64_t j) const {
    return value + head / kv_heads * value_strides[0] + j * value_strides[1] +
           head % kv_heads * value_strides[2];
  }

  // Widens the vectors at address(0), address(1), ... into the rows of `to`. On a GPU, a thread
  // loads 16 bytes at a time.
  template <typename Group, typename Address>
  WEFT_INLINE void LoadVectors(const Group& group, int count, const Address& address,
                               Matrix<W> to) const {
    constexpr int kWidth = kPacketWidth<Group::kVectors, T>;
    ForEachCell(group, count, CeilDiv(dim, kWidth), [&](int i, int number) {
      const int first = number * kWidth, n = PacketCount<kWidth>(first, dim);
      const auto packet = Load<kWidth>(LineAt(address(i)), first, n);
      WEFT_UNROLL
      for (int d = 0; d < kWidth; ++d) {
        if (d < n) to(i, first + d) = Widen(packet.values[d]);
      }
    });
  }

  // Describes rows [first, first + m) of a head, and loads their queries.
  template <typename Group>
  WEFT_INLINE void LoadRows(const Group& group, int64_t head, int64_t first, int m, Row<W>* info,
                            Matrix<W> q) const {
    group.ForEach(m, [&](int i) { info[i] = RowAt(head, first + i); });
    group.Sync();
    LoadVectors(group, m, [&](int i) { return query + info[i].query; }, q);
  }

  template <typename Group>
  WEFT_INLINE void LoadKeys(const Group& group, int64_t head, int64_t first, int n, Matrix<W> k,
                            Matrix<W> v) const {
    const T *ks = KeyAt(head, first), *vs = ValueAt(head, first);
    LoadVectors(group, n, [&](int j) { return ks + j * key_strides[1]; }, k);
    LoadVectors(group, n, [&](int j) { return vs + j * value_strides[1]; }, v);
  }

  // Returns a key's score, given its dot product with the row's query.
  WEFT_INLINE W Score(const Row<W>& row, int64_t key_number, W dot) const {
    if (!row.visible.Contains(key_number)) return Lowest<W>();
    return bias == nullptr ? dot * scale : dot * scale + bias[row.bias + key_number];
  }

  // Returns a key's probability before dropout, once the forward pass has run.
  WEFT_INLINE W Probability(const Row<W>& row, W score) const {
    return score == Lowest<W>() ? 0 : std::exp(score - log_sum_exp[row.number]);
  }

  // Returns the factor by which dropout multiplies a probability.
  WEFT_INLINE W Kept(const Row<W>& row, int64_t key_number) const {
    if (threshold == 0) return 1;
    const int64_t position = row.random + key_number * random_strides[4];
    return PhiloxStream(random_key).Word(position) < threshold ? 0 : keep_scale;
  }

  const T *query, *key, *value;
  const W* bias;
  T* out;
  W* log_sum_exp;
  int64_t queries, kv_heads, group_size, keys, heads, rows;
  int dim;
  W scale, keep_scale;
  AttentionMask mask;
  uint64_t threshold, random_key;
  int64_t random_first;
  int row_tile, key_tile;
  int64_t query_strides[4], key_strides[3], value_strides[3];
  int64_t bias_strides[4] = {}, random_strides[5] = {};
};

}  // namespace weft::kernels::attention
