#pragma once

#include <cmath>

#include "weft/kernels/exact/rounding.h"

// Kernels that scale by powers of two, which rounds nothing. All their scales are f64.
namespace weft::kernels {

// Returns the power of two that leads a magnitude. It is never so small that a product of a few
// such powers would vanish.
template <typename T>
WEFT_INLINE double LeadingPowerOf(double magnitude) {
  constexpr double kLeast = std::is_same_v<T, double> ? 0x1p-1022 : 0x1p-400;
  const auto power = BitsAs<double>(BitsAs<uint64_t>(magnitude) & (uint64_t{0x7ff} << 52));
  return power > kLeast ? power : kLeast;
}

template <typename T>
struct LargestFinite {
  ExtremeReducer<double> reducer;
  const T* x;
  const double* weights;
  Middle shape;
  int64_t elements_per_matrix;
  double* out;

  template <typename Group>
  WEFT_INLINE double Fold(const Group& group, const Segment& s) const {
    const int64_t first = s.offset / elements_per_matrix * shape.n + s.first;
    return group.Fold(s.count, reducer, [&](int64_t i) {
      const double size = std::fabs(double{Widen(x[s.offset + i * s.stride])});
      return !IsFiniteNumber(size) ? 0 : weights != nullptr ? size * weights[first + i] : size;
    });
  }
  WEFT_INLINE void Finish(int64_t i, double largest) const {
    out[i] = LeadingPowerOf<T>(largest > 0 ? largest : 0);
  }
};

// Finds the largest finite magnitude along the middle dim of [outer, n, inner], and gives the power
// of two at or below it, as [outer, inner]. If `weights` is defined, it multiplies the elements
// first. It is [matrices, n], where each matrix is an equal run of `outer`.
struct LeadingPower {
  static constexpr std::string_view kName = "exact_leading_power";
  const Tensor &x, &weights, &out;

  Cost cost() const { return OnePassOver(x, weights, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const int64_t matrices = weights.defined() ? std::max<int64_t>(weights.size(0), 1) : 1;
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchReduction(loops, Middle::Of(x),
                      LargestFinite<T>{{/*largest=*/true},
                                       x.data<T>(),
                                       weights.data<double>(),
                                       Middle::Of(x),
                                       std::max<int64_t>(x.elements() / matrices, 1),
                                       out.data<double>()});
    });
  }

  bool fast_on_cpu() const { return x.dtype() == DType::kF32 && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

// One line of a batch of matrices, with a scale for each line and one for each column.
struct ScaledLines {
  ScaledLines(const Tensor& matrices, const Tensor& line_scales, const Tensor& column_scales)
      : of_lines(line_scales.data<double>()),
        of_columns(column_scales.data<double>()),
        lines(matrices.size(1)),
        n(matrices.size(2)) {}

  WEFT_INLINE Line<const double> Columns(int64_t line) const {
    return LineAt(of_columns + line / lines * n);
  }

  const double *of_lines, *of_columns;
  int64_t lines, n;
};

// Sets the lowest bit of a finite number that is not 0.
WEFT_INLINE double MadeOdd(double x) {
  return x != 0 && IsFiniteNumber(x) ? BitsAs<double>(BitsAs<uint64_t>(x) | 1) : x;
}

template <typename T>
struct ScaleFactorLine {
  ScaledLines scales;
  const T* x;
  double* out;
  bool odd;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t line) const {
    const double scale = scales.of_lines[line];
    const auto scaled = [&](int64_t, T value, double column) {
      const double result = Widen(value) * column * scale;
      return odd ? MadeOdd(result) : result;
    };
    MapLine(group, scales.n, LineAt(out + line * scales.n), scaled, LineAt(x + line * scales.n),
            scales.Columns(line));
  }
};

// Makes a factor of GridMatmul: out[b, i, j] = x[b, i, j] * rows[b, i] * columns[b, j], in f64. If
// `odd`, it sets the lowest bit of each.
struct ScaleFactor {
  static constexpr std::string_view kName = "exact_scale_factor";
  const Tensor &x, &rows, &columns;
  bool odd;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, rows, columns, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (x.elements() == 0) return;
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      loops.Rows(x.size(0) * x.size(1), x.size(2),
                 ScaleFactorLine<T>{{x, rows, columns}, x.data<T>(), out.data<double>(), odd});
    });
  }

  bool fast_on_cpu() const { return x.dtype() == DType::kF32 && x.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct UnscaleLine {
  ScaledLines scales;
  const double* sums;
  const T* bias;
  T* out;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t line) const {
    const double scale = scales.of_lines[line];
    const Line<const double> columns = scales.Columns(line);
    group.ForEach(scales.n, [&](int64_t j) {
      const double product = sums[line * scales.n + j] * scale * columns.data[j];
      out[line * scales.n + j] =
          RoundResult<T>(bias != nullptr ? product + Widen(bias[j]) : product);
    });
  }
};

// Ends a product: out[b, i, j] = sums[b, i, j] * rows[b, i] * columns[b, j] + bias[j], rounded to
// the dtype of `out`. `bias` may be undefined.
struct UnscaleProduct {
  static constexpr std::string_view kName = "exact_unscale_product";
  const Tensor &sums, &rows, &columns, &bias, &out;

  Cost cost() const { return OnePassOver(out, sums, rows, columns, bias); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (out.elements() == 0) return;
    VisitFloat(out.dtype(), [&]<typename T>(T) {
      loops.Rows(
          out.size(0) * out.size(1), out.size(2),
          UnscaleLine<T>{{out, rows, columns}, sums.data<double>(), bias.data<T>(), out.data<T>()});
    });
  }
};

}  // namespace weft::kernels
