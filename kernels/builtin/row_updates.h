#pragma once

#include "weft/kernels/builtin/indexing.h"
#include "weft/kernels/builtin/optimizers.h"

// Kernels for a table's gradient that is kept as some of its rows: i64 ids [n] and values
// [n, width]. The shard of the table holds `rows` rows from `first_row` on. Their work follows n.
namespace weft::kernels {

// The ids are sorted by row, and the first of each run adds up the whole run, in a fixed order.
template <typename T>
struct MergeRun {
  const T* values;
  const uint64_t* keys;
  const int64_t* order;
  int64_t count, width, first_row, rows;
  int64_t* merged_ids;
  T* merged;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t begin) const {
    const uint64_t key = keys[order[begin]];
    const auto row = static_cast<int64_t>(key);
    const bool leads = row != rows && (begin == 0 || keys[order[begin - 1]] != key);
    int64_t end = begin;
    while (leads && end < count && keys[order[end]] == key) ++end;
    group.ForEach(1, [&](int64_t) { merged_ids[begin] = leads ? first_row + row : -1; });
    group.ForEach(width, [&](int64_t i) {
      merged[begin * width + i] =
          Round<T>(SerialGroup{}.Fold(end - begin, SumReducer<Wide<T>>{}, [&](int64_t j) {
            return Widen(values[order[begin + j] * width + i]);
          }));
    });
  }
};

// Names each of the shard's rows at most once, with the sum of its values. The results have the
// sizes of the inputs, so the host need not learn how many rows there are: the other places get an
// id of -1 and zeros. Ids outside the shard are dropped.
struct MergeRows {
  static constexpr std::string_view kName = "merge_rows";

  const Tensor &ids, &values;
  int64_t first_row, rows;
  const Tensor &merged_ids, &merged;

  Cost cost() const { return OnePassOver(values, ids, merged_ids, merged); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const int64_t count = ids.elements();
    if (count == 0) return;
    const auto keys = loops.template Scratch<uint64_t>(count);
    const auto order = loops.template Scratch<int64_t>(count);
    const ShardIndices indices = {ids.data<int64_t>(), first_row, rows};
    loops.ForEach(count, 1, TargetKey<ShardIndices>{indices, keys.get(), rows});
    const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(rows) | 1));
    loops.SortRows(keys.get(), 1, count, count, bits, order.get());
    VisitFloat(values.dtype(), [&]<typename T>(T) {
      LaunchIndexedRows(
          loops, count, std::max<int64_t>(values.size(1), 1),
          MergeRun<T>{values.data<T>(), keys.get(), order.get(), count, values.size(1), first_row,
                      rows, merged_ids.data<int64_t>(), merged.data<T>()});
    });
  }
};

// A shard of a table, [rows, width], with its gradient as MergeRows gives it. The gradient and the
// state, which may be undefined, have the table's Widened dtype.
struct RowSlot {
  Tensor table, state, ids, grad;
  int64_t first_row = 0;

  Cost cost() const { return {.bytes = ids.bytes() + (state.defined() ? 5 : 3) * grad.bytes()}; }
};

template <typename T, typename Rule>
struct UpdateRow {
  T* table;
  Wide<T>* state;
  const Wide<T>* grad;
  ShardIndices indices;
  int64_t width;
  const double* grad_scale;
  Rule rule;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t j) const {
    using W = Wide<T>;
    const int64_t row = indices.Local(j);
    if (row < 0) return;
    const W scale = grad_scale != nullptr ? static_cast<W>(*grad_scale) : 1;
    group.ForEach(width, [&](int64_t i) {
      const int64_t at = row * width + i;
      W first = state != nullptr ? state[at] : 0, second = 0;
      table[at] = Round<T>(rule(Widen(table[at]), grad[j * width + i] * scale, 0, first, second));
      if (state != nullptr) state[at] = first;
    });
  }
};

template <template <typename> class Rule, typename Loops, typename Args>
void LaunchRowUpdates(Loops& loops, const Args& args, const RowSlot& slot,
                      const Tensor& grad_scale) {
  if (slot.grad.elements() == 0 || slot.table.elements() == 0) return;
  VisitFloat(slot.table.dtype(), [&]<typename T>(T) {
    using W = Wide<T>;
    const ShardIndices indices = {slot.ids.data<int64_t>(), slot.first_row, slot.table.size(0)};
    LaunchIndexedRows(loops, slot.grad.size(0), slot.grad.size(1),
                      UpdateRow<T, Rule<W>>{slot.table.data<T>(), slot.state.data<W>(),
                                            slot.grad.data<W>(), indices, slot.grad.size(1),
                                            grad_scale.data<double>(), Rule<W>(args)});
  });
}

// The Sgd kernel's step, without momentum or decay, on the rows that have a gradient.
struct SgdOnRows {
  static constexpr std::string_view kName = "sgd_on_rows";

  double rate;
  const RowSlot& slot;
  const Tensor& grad_scale;

  Cost cost() const { return slot.cost(); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    LaunchRowUpdates<SgdRule>(loops, SgdArgs{rate, 0}, slot, grad_scale);
  }
};

// The Adagrad kernel's step, without decay, on the rows that have a gradient.
struct AdagradOnRows {
  static constexpr std::string_view kName = "adagrad_on_rows";

  AdagradArgs args;
  const RowSlot& slot;
  const Tensor& grad_scale;

  Cost cost() const { return slot.cost(); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    LaunchRowUpdates<AdagradRule>(loops, args, slot, grad_scale);
  }
};

}  // namespace weft::kernels
