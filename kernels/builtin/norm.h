#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

struct NormArgs {
  double epsilon = 0;
  bool center = true;  // True gives layer norm, and false gives RMS norm.
};

template <typename W>
struct Moments {
  W mean, inverse_deviation;
  WEFT_INLINE W Normalize(W x) const { return (x - mean) * inverse_deviation; }
};

// The input of the three norm kernels, each of which computes its rows' moments afresh.
template <typename T>
struct NormInput {
  using W = Wide<T>;

  NormInput(const NormArgs& args, const Tensor& input)
      : x(input.data<T>()),
        n(input.size(1)),
        epsilon(static_cast<W>(args.epsilon)),
        center(args.center) {}

  WEFT_INLINE Line<const T> Row(int64_t row) const { return LineAt(x + row * n); }

  // An absent weight or bias reads the row instead, and the kernel ignores the values.
  WEFT_INLINE Line<const T> Optional(const T* vector, int64_t row) const {
    return vector != nullptr ? LineAt(vector) : Row(row);
  }

  template <typename Group>
  WEFT_INLINE Moments<W> MomentsOf(const Group& group, int64_t row) const {
    const auto count = static_cast<W>(n);
    const W mean = center ? SumLine<W>(group, n, [](W v) { return v; }, Row(row)) / count : 0;
    const W squares = SumLine<W>(group, n, [&](W v) { return (v - mean) * (v - mean); }, Row(row));
    return {mean, 1 / std::sqrt(squares / count + epsilon)};
  }

  const T* x;
  int64_t n;
  W epsilon;
  bool center;
};

template <typename T>
struct NormRow {
  NormInput<T> in;
  const T *weight, *bias;
  T* out;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;
    const Moments<W> moments = in.MomentsOf(group, row);
    const auto affine = [&](W x, W w, W b) {
      return moments.Normalize(x) * (weight != nullptr ? w : 1) + (bias != nullptr ? b : 0);
    };
    WriteLine(group, in.n, out + row * in.n, affine, in.Row(row), in.Optional(weight, row),
              in.Optional(bias, row));
  }
};

// Normalises each row of [rows, n]. `weight` and `bias` are [n], and either may be undefined.
struct Norm {
  static constexpr std::string_view kName = "norm";

  NormArgs args;
  const Tensor &x, &weight, &bias, &out;

  Cost cost() const { return OnePassOver(x, weight, bias, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, x, NormRow<T>{{args, x}, weight.data<T>(), bias.data<T>(), out.data<T>()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()) && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct NormGradRow {
  NormInput<T> in;
  const T *weight, *dy;
  T* dx;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;
    const Moments<W> moments = in.MomentsOf(group, row);
    const auto count = static_cast<W>(in.n);
    const auto dys = LineAt(dy + row * in.n);
    const auto ws = in.Optional(weight, row);
    const auto weighted = [&](W d, W w) { return weight != nullptr ? d * w : d; };
    const auto aligned = [&](W x, W d, W w) { return weighted(d, w) * moments.Normalize(x); };
    const W shift = in.center ? SumLine<W>(group, in.n, weighted, dys, ws) / count : 0;
    const W slope = SumLine<W>(group, in.n, aligned, in.Row(row), dys, ws) / count;
    const auto gradient = [&](W x, W d, W w) {
      return (weighted(d, w) - shift - moments.Normalize(x) * slope) * moments.inverse_deviation;
    };
    WriteLine(group, in.n, dx + row * in.n, gradient, in.Row(row), dys, ws);
  }
};

// Computes the gradient of Norm with respect to `x`. `weight` may be undefined.
struct NormGrad {
  static constexpr std::string_view kName = "norm_grad";

  NormArgs args;
  const Tensor &x, &weight, &dy, &dx;

  Cost cost() const { return OnePassOver(x, weight, dy, dx); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, x, NormGradRow<T>{{args, x}, weight.data<T>(), dy.data<T>(), dx.data<T>()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()) && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct SaveMoments {
  NormInput<T> in;
  Moments<Wide<T>>* saved;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const auto moments = in.MomentsOf(group, row);
    Once(group, [&] { saved[row] = moments; });
  }
};

// Sums dy times the normalised x down each column.
template <typename T>
struct NormWeightReduction {
  SumReducer<Wide<T>> reducer;
  const T *x, *dy;
  const Moments<Wide<T>>* moments;
  T* dweight;

  template <typename Group>
  WEFT_INLINE Wide<T> Fold(const Group& group, const Segment& s) const {
    return group.Fold(s.count, reducer, [&](int64_t i) {
      const int64_t at = s.offset + i * s.stride;
      return Widen(dy[at]) * moments[s.first + i].Normalize(Widen(x[at]));
    });
  }
  WEFT_INLINE void Finish(int64_t i, Wide<T> sum) const { dweight[i] = Round<T>(sum); }
};

// Computes the gradient of Norm with respect to its weight.
struct NormWeightGrad {
  static constexpr std::string_view kName = "norm_weight_grad";

  NormArgs args;
  const Tensor &x, &dy, &dweight;

  Cost cost() const { return OnePassOver(x, dy, dweight); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      const auto moments = loops.template Scratch<Moments<Wide<T>>>(x.size(0));
      LaunchRows(loops, x, SaveMoments<T>{{args, x}, moments.get()});
      LaunchReduction(
          loops, Middle{1, x.size(0), x.size(1)},
          NormWeightReduction<T>{{}, x.data<T>(), dy.data<T>(), moments.get(), dweight.data<T>()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()) && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
