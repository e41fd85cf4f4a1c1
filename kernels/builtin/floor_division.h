#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct FloorDivisionValue {
  bool remainder;

  WEFT_INLINE T operator()(T a, T b) const {
    if constexpr (kIsFloat<T>) {
      const T rest = std::fmod(a, b);
      const bool overshoots = rest != 0 && (rest < 0) != (b < 0);
      if (remainder) return overshoots ? rest + b : rest;
      if (b == 0) return a / b;
      // a / b could round up to a whole number. This is a whole number but for its rounding.
      const T quotient = (a - rest) / b - (overshoots ? 1 : 0);
      if (quotient == 0) return std::copysign(T{0}, a / b);
      const T below = std::floor(quotient);
      return quotient - below > T{0.5} ? below + 1 : below;
    } else {
      // The processor traps on a divisor of 0, and on the lowest integer over -1.
      if (b == 0) return 0;
      if (b == -1) return remainder ? 0 : Negated(a);
      const T rest = a % b;
      const bool overshoots = rest != 0 && (rest < 0) != (b < 0);
      if (remainder) return overshoots ? rest + b : rest;
      return a / b - (overshoots ? 1 : 0);
    }
  }
};

// Writes an index for each divisor, which lies in [kAllowed, kAllowed + 1) unless the divisor is 0.
// That range ends below zero, which makes FailIndex report the message and no index.
template <typename T>
struct MarkZeroDivisor {
  static constexpr int64_t kAllowed = -2;

  const T* divisors;
  int64_t* marks;

  WEFT_INLINE void operator()(int64_t i) const { marks[i] = divisors[i] == 0 ? 0 : kAllowed; }
};

// Computes a / b rounded down, or else the remainder of that, which has the sign of b. It takes
// f32, f64, i32 and i64. The inputs broadcast to `out`, and `a` may have any strides. An integer
// divisor of 0 is an error: at once on the CPU, and at the next synchronisation on a GPU.
struct FloorDivision {
  static constexpr std::string_view kName = "floor_division";

  bool remainder;
  const Tensor &a, &b, &out;

  Cost cost() const { return OnePassOver(a, b, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (out.elements() == 0) return;
    VisitNumber(out.dtype(), [&]<typename T>(T) {
      if constexpr (kIsHalf<T>) {
        FailDType(out.dtype());
      } else {
        if constexpr (!kIsFloat<T>) CheckDivisors<T>(loops);
        LaunchMap<T, T, T>(loops, MapOperands(out, a, b), FloorDivisionValue<T>{remainder});
      }
    });
  }

  template <typename T, typename Loops>
  void CheckDivisors(Loops& loops) const {
    using Mark = MarkZeroDivisor<T>;
    const auto marks = loops.template Scratch<int64_t>(b.elements());
    loops.ForEach(b.elements(), 1, Mark{b.data<T>(), marks.get()});
    loops.CheckIndices(marks.get(), b.elements(),
                       {.global_size = Mark::kAllowed + 1,
                        .op = remainder ? "remainder: an integer is divided by 0"
                                        : "floor_divide: an integer is divided by 0",
                        .lowest = Mark::kAllowed});
  }
};

}  // namespace weft::kernels
