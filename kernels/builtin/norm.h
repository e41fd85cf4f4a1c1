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
  // If there are addends, their sum is first written to `sum`, which is what `in` reads.
  const T *first_addend, *second_addend;
  T* sum;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    using W = Wide<T>;
    if (sum != nullptr) {
      const int64_t at = row * in.n;
      WriteLine(
          group, in.n, sum + at, [](W a, W b) { return a + b; }, LineAt(first_addend + at),
          LineAt(second_addend + at));
      group.Sync();
    }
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
  // If these are defined, it writes x + residual to `sum`, and normalises that.
  Tensor residual = {}, sum = {};

  Cost cost() const { return OnePassOver(x, weight, bias, out, residual, sum); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, x,
                 NormRow<T>{{args, sum.defined() ? sum : x},
                            weight.data<T>(),
                            bias.data<T>(),
                            out.data<T>(),
                            x.data<T>(),
                            residual.data<T>(),
                            sum.data<T>()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(x.dtype()) && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct NormGradRow {
  NormInput<T> in;
  const T *weight, *dy, *addend;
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
    const auto gradient = [&](W x, W d, W w, W other) {
      const W centered = weighted(d, w) - shift - moments.Normalize(x) * slope;
      return centered * moments.inverse_deviation + (addend != nullptr ? other : 0);
    };
    WriteLine(group, in.n, dx + row * in.n, gradient, in.Row(row), dys, ws,
              addend != nullptr ? LineAt(addend + row * in.n) : dys);
  }
};

// Computes the gradient of Norm with respect to `x`. `weight` may be undefined.
struct NormGrad {
  static constexpr std::string_view kName = "norm_grad";

  NormArgs args;
  const Tensor &x, &weight, &dy, &dx;
  Tensor addend = {};  // If this is defined, it is added to `dx`.

  Cost cost() const { return OnePassOver(x, weight, dy, dx, addend); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, x,
                 NormGradRow<T>{
                     {args, x}, weight.data<T>(), dy.data<T>(), addend.data<T>(), dx.data<T>()});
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
