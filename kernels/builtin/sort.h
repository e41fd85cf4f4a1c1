#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

// Makes unsigned keys that sort as the values do, with NaN last and the two zeros equal.
template <typename T>
struct SortKey {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static constexpr int kBits = 8 * sizeof(Key);

  const T* x;
  uint64_t* keys;
  bool descending;

  WEFT_INLINE void operator()(int64_t i) const {
    constexpr Key kSign = Key{1} << (kBits - 1);
    const Wide<T> value = Widen(x[i]);
    Key key;
    if constexpr (kIsFloat<T>) {
      const Key bits = value == 0 ? 0 : internal::BitCast<Key>(value);
      key = IsNan(value) ? ~Key{0} : (bits & kSign) != 0 ? ~bits : bits | kSign;
    } else {
      key = static_cast<Key>(value) ^ kSign;
    }
    keys[i] = descending ? ~key : key;
  }
};

template <typename T>
struct TakeSorted {
  const T* x;
  const int64_t* order;
  T* values;
  int64_t* indices;
  int64_t n, k;

  WEFT_INLINE void operator()(int64_t i) const {
    const int64_t row = i / k;
    const int64_t from = order[row * n + i - row * k];
    values[i] = x[from];
    indices[i] = from - row * n;
  }
};

// Sorts each row of [rows, n] stably, with NaN as the largest value, and keeps the first k. The
// values and their i64 indices are [rows, k], where k <= n.
struct Sort {
  static constexpr std::string_view kName = "sort";

  const Tensor& x;
  bool descending;
  const Tensor &values, &indices;

  Cost cost() const { return OnePassOver(x, values, indices); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (values.elements() == 0) return;
    const auto keys = loops.template Scratch<uint64_t>(x.elements());
    const auto order = loops.template Scratch<int64_t>(x.elements());
    VisitDType(x.dtype(), [&]<typename T>(T) {
      loops.ForEach(x.elements(), 1, SortKey<T>{x.data<T>(), keys.get(), descending});
      loops.SortRows(keys.get(), x.size(0), x.size(1), values.size(1), SortKey<T>::kBits,
                     order.get());
    });
    VisitBits(x.dtype(), [&]<typename T>(T) {
      loops.ForEach(values.elements(), 1,
                    TakeSorted<T>{x.data<T>(), order.get(), values.data<T>(),
                                  indices.data<int64_t>(), x.size(1), values.size(1)});
    });
  }

  // The vector code packs a position into 32 bits.
  bool fast_on_cpu() const {
    return ComputesInF32(x.dtype()) && values.size(1) > 0 && x.size(1) <= UINT32_MAX;
  }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
