#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

// Writes results to a tensor whose elements are either T or Wide<T>.
template <typename T>
struct ReducedOutput {
  explicit ReducedOutput(const Tensor& out) : data(out.data()), wide(out.dtype() != DTypeOf<T>()) {}

  WEFT_INLINE void Set(int64_t i, Wide<T> value) const {
    if (wide) {
      static_cast<Wide<T>*>(data)[i] = value;
    } else {
      static_cast<T*>(data)[i] = Round<T>(value);
    }
  }

  void* data;
  bool wide;
};

template <typename T>
struct SumReduction {
  SumReducer<Wide<T>> reducer;
  const T* x;
  bool squares;
  double scale;
  ReducedOutput<T> out;

  template <typename Group>
  WEFT_INLINE Wide<T> Fold(const Group& group, const Segment& s) const {
    return FoldLine(
        group, s.count, reducer,
        [&](int64_t, T value) {
          return squares ? Times(Widen(value), Widen(value)) : Widen(value);
        },
        LineAt(x + s.offset, s.stride));
  }
  WEFT_INLINE void Finish(int64_t i, Wide<T> sum) const {
    if constexpr (kIsFloat<T>) sum = static_cast<Wide<T>>(sum * scale);
    out.Set(i, sum);
  }
};

template <typename T>
struct ExtremeReduction {
  ExtremeReducer<Wide<T>> reducer;
  const T* x;
  ReducedOutput<T> out;

  template <typename Group>
  WEFT_INLINE Wide<T> Fold(const Group& group, const Segment& s) const {
    return FoldLine(
        group, s.count, reducer, [](int64_t, T value) { return Widen(value); },
        LineAt(x + s.offset, s.stride));
  }
  WEFT_INLINE void Finish(int64_t i, Wide<T> value) const { out.Set(i, value); }
};

template <typename T>
struct LogSumExpReduction {
  using State = typename LogSumExpReducer<Wide<T>>::State;

  LogSumExpReducer<Wide<T>> reducer;
  const T* x;
  ReducedOutput<T> out;

  template <typename Group>
  WEFT_INLINE State Fold(const Group& group, const Segment& s) const {
    return FoldLine(
        group, s.count, reducer, [](int64_t, T value) { return State{Widen(value), 1}; },
        LineAt(x + s.offset, s.stride));
  }
  WEFT_INLINE void Finish(int64_t i, State state) const {
    out.Set(i, state.max + std::log(state.sum));
  }
};

// Reduces [outer, n, inner] to [outer, inner], which has the dtype of `x` or the Widened one. Sums
// are multiplied by `scale`, which must be 1 for integers. kMax and kMin take any dtype, the sums
// any but bool, and kLogSumExp only floats.
struct Reduce {
  static constexpr std::string_view kName = "reduce";

  ReduceFn fn;
  const Tensor& x;
  double scale;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const auto launch = [&](const auto& reduction) {
      LaunchReduction(loops, Middle::Of(x), reduction);
    };
    if (fn == ReduceFn::kSum || fn == ReduceFn::kSumSquares) {
      VisitNumber(x.dtype(), [&]<typename T>(T) {
        launch(
            SumReduction<T>{{}, x.data<T>(), fn != ReduceFn::kSum, scale, ReducedOutput<T>(out)});
      });
    } else if (fn == ReduceFn::kLogSumExp) {
      VisitFloat(x.dtype(), [&]<typename T>(T) {
        launch(LogSumExpReduction<T>{{}, x.data<T>(), ReducedOutput<T>(out)});
      });
    } else {
      VisitDType(x.dtype(), [&]<typename T>(T) {
        launch(ExtremeReduction<T>{{fn == ReduceFn::kMax}, x.data<T>(), ReducedOutput<T>(out)});
      });
    }
  }

  bool fast_on_cpu() const {
    return ComputesInF32(x.dtype()) && x.elements() > 0 &&
           (fn != ReduceFn::kLogSumExp || x.size(2) == 1);
  }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct ArgReduction {
  using State = typename ArgReducer<Wide<T>>::State;

  ArgReducer<Wide<T>> reducer;
  const T* x;
  int64_t first;
  ReducedOutput<T> values;
  int64_t* indices;

  template <typename Group>
  WEFT_INLINE State Fold(const Group& group, const Segment& s) const {
    return FoldLine(
        group, s.count, reducer,
        [&](int64_t i, T value) { return State{Widen(value), first + s.first + i}; },
        LineAt(x + s.offset, s.stride));
  }
  WEFT_INLINE void Finish(int64_t i, State state) const {
    values.Set(i, state.value);
    indices[i] = state.position;
  }
};

// Finds the largest (kMax) or smallest (kMin) value along the middle dim of [outer, n, inner], and
// its first position plus `first`, as i64. NaN wins over every number. If n is 0, the value is
// Reduce's answer and the position is INT64_MAX.
struct ArgReduce {
  static constexpr std::string_view kName = "arg_reduce";

  ReduceFn fn;
  const Tensor& x;
  int64_t first;
  const Tensor &values, &indices;

  Cost cost() const { return OnePassOver(x, values, indices); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitDType(x.dtype(), [&]<typename T>(T) {
      const ReducedOutput<T> out(values);
      LaunchReduction(
          loops, Middle::Of(x),
          ArgReduction<T>{
              {fn == ReduceFn::kMax}, x.data<T>(), first, out, indices.data<int64_t>()});
    });
  }

  bool fast_on_cpu() const {
    return ComputesInF32(x.dtype()) && x.elements() > 0 && x.size(2) == 1;
  }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
