#pragma once

#include <cmath>

#include "weft/kernels/exact/rounding.h"

// Sums whose terms are all known at once. Each term is cut into two parts that lie on fixed grids,
// so that the parts add up without rounding, in any order and over any ranks.
namespace weft::kernels {

// What is added for an element x, given the sum's `unit`. Each must be below 4 in magnitude.
enum class SumTerm : uint8_t {
  kValue,   // x / unit
  kSquare,  // (x / unit)^2
  kExp,     // exp(x - unit), where a unit that is not finite counts as 0
};

struct GridPartsReducer {
  struct State {
    double high, low;
  };
  WEFT_INLINE State Identity() const { return {0, 0}; }
  WEFT_INLINE State operator()(State a, State b) const { return {a.high + b.high, a.low + b.low}; }
};

template <typename T>
struct GridSumReduction {
  using State = GridPartsReducer::State;
  GridPartsReducer reducer;
  SumTerm kind;
  const T* x;
  const double* units;
  Middle shape;
  double high_offset, low_offset;  // Adding and subtracting one of these rounds to its grid.
  State* out;

  WEFT_INLINE State Parts(double term) const {
    if (!IsFiniteNumber(term)) return {term, 0};
    const double high = (term + high_offset) - high_offset;
    return {high, ((term - high) + low_offset) - low_offset};
  }

  template <typename Group>
  WEFT_INLINE State Fold(const Group& group, const Segment& s) const {
    if (s.count == 0) return reducer.Identity();
    const double unit =
        units[s.offset / (shape.n * shape.inner) * shape.inner + s.offset % shape.inner];
    const auto shift = static_cast<Wide<T>>(IsFiniteNumber(unit) ? unit : 0);
    const double inverse = 1 / unit;
    return group.Fold(s.count, reducer, [&](int64_t i) {
      const Wide<T> value = Widen(x[s.offset + i * s.stride]);
      if (kind == SumTerm::kExp) return Parts(std::exp(value - shift));
      const double scaled = value * inverse;
      // Rounding the square by itself keeps a compiler from fusing it into the next addition.
      return Parts(kind == SumTerm::kSquare ? std::fma(scaled, scaled, 0.0) : scaled);
    });
  }
  WEFT_INLINE void Finish(int64_t i, State state) const { out[i] = state; }
};

// Adds the terms along the middle dim of [outer, n, inner], which are some of a sum of `terms`.
// `units` is f64 [outer, inner], and `out` is f64 [outer, inner, 2]: the sums of the two parts. A
// term is kept down to 2^-102 times the square of `terms`.
struct GridSum {
  static constexpr std::string_view kName = "exact_sum";
  SumTerm kind;
  const Tensor &x, &units;
  int64_t terms;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, units, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const int bits = BitsToCount(terms);
    const double high = std::ldexp(1.5, bits + 2), low = std::ldexp(high, bits - 52);
    VisitFloat(x.dtype(), [&]<typename T>(T) {
      LaunchReduction(loops, Middle::Of(x),
                      GridSumReduction<T>{{},
                                          kind,
                                          x.data<T>(),
                                          units.data<double>(),
                                          Middle::Of(x),
                                          high,
                                          low,
                                          out.data<GridPartsReducer::State>()});
    });
  }
};

template <typename T>
struct FinishedGridSum {
  SumTerm kind;
  const double *parts, *units;
  double scale;
  T* out;

  WEFT_INLINE void operator()(int64_t i) const {
    const double sum = parts[2 * i] + parts[2 * i + 1], unit = units[i];
    out[i] =
        RoundResult<T>(kind == SumTerm::kExp ? std::log(sum) + (IsFiniteNumber(unit) ? unit : 0)
                       : kind == SumTerm::kSquare ? sum * scale * unit * unit
                                                  : sum * scale * unit);
  }
};

// Turns the results of GridSum into `scale` times the sum of the elements or of their squares, or
// into their log-sum-exp. `out` has any float dtype.
struct FinishGridSum {
  static constexpr std::string_view kName = "exact_finish_sum";
  SumTerm kind;
  const Tensor &parts, &units;
  double scale;
  const Tensor& out;

  Cost cost() const { return OnePassOver(out, parts, units); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(out.dtype(), [&]<typename T>(T) {
      loops.ForEach(out.elements(), 4,
                    FinishedGridSum<T>{kind, parts.data<double>(), units.data<double>(), scale,
                                       out.data<T>()});
    });
  }
};

}  // namespace weft::kernels
