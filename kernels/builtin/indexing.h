#pragma once

#include <bit>

#include "weft/kernels/kernel.h"

// Kernels that index the middle dim of [outer, n, inner] with i64 indices. The two that add take
// any dtype but bool.
namespace weft::kernels {

// Rows that are shorter than this gain nothing from vector code or from a GPU's block.
inline constexpr int64_t kShortestIndexedRow = 8;

// Indices into the middle dim of a shard, which holds `n` positions starting at `first`.
struct ShardIndices {
  const int64_t* index;
  int64_t first, n;

  // Returns the position that index i names in the shard, or -1 if the shard does not hold it.
  WEFT_INLINE int64_t Local(int64_t i) const {
    return index[i] >= first && index[i] - first < n ? index[i] - first : -1;
  }
};

// One index for each element of [outer, count, inner].
struct ElementIndices {
  ShardIndices indices;
  int64_t count, inner;

  // Returns the element that index i names in the shard, or -1 if the shard does not hold it.
  WEFT_INLINE int64_t Local(int64_t i) const {
    const int64_t position = indices.Local(i);
    return position < 0 ? -1 : (i / (count * inner) * indices.n + position) * inner + i % inner;
  }
};

template <typename Loops>
ShardIndices CheckedIndices(Loops& loops, const Tensor& index, const IndexRange& range,
                            const Tensor& shard) {
  loops.CheckIndices(index.data<int64_t>(), index.elements(), range);
  return {index.data<int64_t>(), range.first, shard.size(1)};
}

template <typename Loops, typename Body>
void LaunchIndexedRows(Loops& loops, int64_t rows, int64_t n, const Body& body) {
  if (n < kShortestIndexedRow) {
    loops.ForEach(rows, n, RowPerThread<Body>{body});
  } else {
    loops.Rows(rows, n, body);
  }
}

template <typename T>
struct SelectRow {
  const T* x;
  T* out;
  ShardIndices indices;
  int64_t count, inner;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const int64_t position = indices.Local(row % count);
    const auto to = LineAt(out + row * inner);
    if (position < 0) return MapLine(group, inner, to, [](int64_t) { return T{0}; });
    MapLine(
        group, inner, to, [](int64_t, T value) { return value; },
        LineAt(x + (row / count * indices.n + position) * inner));
  }
};

// Computes out[o, j, i] = x[o, index[j], i].
struct IndexSelect {
  static constexpr std::string_view kName = "index_select";

  const Tensor &x, &index;
  IndexRange range;
  const Tensor& out;

  // It reads only as much of `x` as it writes.
  Cost cost() const { return OnePassOver(out, index, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const ShardIndices indices = CheckedIndices(loops, index, range, x);
    if (out.elements() == 0) return;
    VisitBits(x.dtype(), [&]<typename T>(T) {
      LaunchIndexedRows(
          loops, out.size(0) * out.size(1), out.size(2),
          SelectRow<T>{x.data<T>(), out.data<T>(), indices, out.size(1), out.size(2)});
    });
  }

  bool fast_on_cpu() const { return x.size(2) >= kShortestIndexedRow; }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct GatherElement {
  const T* x;
  T* out;
  ElementIndices indices;

  WEFT_INLINE void operator()(int64_t i) const {
    const int64_t from = indices.Local(i);
    out[i] = from < 0 ? T{0} : x[from];
  }
};

// Computes out[o, j, i] = x[o, index[o, j, i], i].
struct Gather {
  static constexpr std::string_view kName = "gather";

  const Tensor &x, &index;
  IndexRange range;
  const Tensor& out;

  Cost cost() const { return OnePassOver(out, index, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const ElementIndices indices = {CheckedIndices(loops, index, range, x), out.size(1),
                                    out.size(2)};
    VisitBits(x.dtype(), [&]<typename T>(T) {
      loops.ForEach(out.elements(), 4, GatherElement<T>{x.data<T>(), out.data<T>(), indices});
    });
  }
};

// Makes a sort key of each source's target. A source that the shard does not take gets `nowhere`.
template <typename Targets>
struct TargetKey {
  Targets targets;
  uint64_t* keys;
  int64_t nowhere;

  WEFT_INLINE void operator()(int64_t i) const {
    const int64_t target = targets.Local(i);
    keys[i] = target < 0 ? nowhere : target;
  }
};

// The sources are sorted by target, and the first of each run adds up the whole run. Each sum so
// has one order and one rounding, which atomic adds would not give.
template <typename T>
struct AddRuns {
  const T* source;
  T* out;
  const uint64_t* keys;
  const int64_t* order;
  int64_t count;
  Middle shape;  // Of `out`.

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const int64_t outer = row / count;
    const int64_t begin = row - outer * count;
    const uint64_t key = keys[order[begin]];
    const auto target = static_cast<int64_t>(key);
    if (target == shape.n || (begin > 0 && keys[order[begin - 1]] == key)) return;
    int64_t end = begin + 1;
    while (end < count && keys[order[end]] == key) ++end;
    group.ForEach(shape.inner, [&](int64_t i) {
      const Wide<T> sum = SerialGroup{}.Fold(end - begin, SumReducer<Wide<T>>{}, [&](int64_t j) {
        return Widen(source[(outer * count + order[begin + j]) * shape.inner + i]);
      });
      T& to = out[(outer * shape.n + target) * shape.inner + i];
      to = Round<T>(Plus(Widen(to), sum));
    });
  }
};

// Adds the rows of [outer, count, inner] to their targets in `out`, which is seen as `shape`.
template <typename Loops, typename Targets>
void AddAtTargets(Loops& loops, const Tensor& source, const Targets& targets, int64_t count,
                  const Middle& shape, const Tensor& out) {
  if (source.elements() == 0 || out.elements() == 0) return;
  const auto keys = loops.template Scratch<uint64_t>(count);
  const auto order = loops.template Scratch<int64_t>(count);
  loops.ForEach(count, 1, TargetKey<Targets>{targets, keys.get(), shape.n});
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(shape.n)));
  loops.SortRows(keys.get(), 1, count, count, bits, order.get());
  VisitNumber(out.dtype(), [&]<typename T>(T) {
    LaunchIndexedRows(
        loops, shape.outer * count, shape.inner,
        AddRuns<T>{source.data<T>(), out.data<T>(), keys.get(), order.get(), count, shape});
  });
}

// Computes out[o, index[j], i] += source[o, j, i].
struct IndexAdd {
  static constexpr std::string_view kName = "index_add";

  const Tensor &source, &index;
  IndexRange range;
  const Tensor& out;

  // It reads the source, and reads and writes as much of `out`.
  Cost cost() const { return {.dtype = out.dtype(), .bytes = index.bytes() + 3 * source.bytes()}; }

  template <typename Loops>
  void Portable(Loops& loops) const {
    AddAtTargets(loops, source, CheckedIndices(loops, index, range, out), source.size(1),
                 Middle::Of(out), out);
  }

  bool fast_on_cpu() const {
    return ComputesInF32(out.dtype()) && out.size(2) >= kShortestIndexedRow;
  }
  void RunOnCpu(Cpu& cpu) const;
};

// Computes out[o, index[o, j, i], i] += source[o, j, i].
struct ScatterAdd {
  static constexpr std::string_view kName = "scatter_add";

  const Tensor &source, &index;
  IndexRange range;
  const Tensor& out;

  Cost cost() const { return {.dtype = out.dtype(), .bytes = index.bytes() + 3 * source.bytes()}; }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const ElementIndices indices = {CheckedIndices(loops, index, range, out), source.size(1),
                                    source.size(2)};
    AddAtTargets(loops, source, indices, source.elements(), Middle{1, out.elements(), 1}, out);
  }
};

}  // namespace weft::kernels
