#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct IotaElement {
  bool real;
  double real_start, real_step;
  int64_t start, step, first;
  T* out;

  WEFT_INLINE void operator()(int64_t i) const {
    out[i] = real ? Convert<T>(real_start + static_cast<double>(first + i) * real_step)
                  : Convert<T>(Plus(start, Times(first + i, step)));
  }
};

// Computes out[i] = start + (first + i) * step, in f64 or in i64.
struct Iota {
  static constexpr std::string_view kName = "iota";

  Scalar start, step;
  int64_t first;
  const Tensor& out;

  Cost cost() const { return OnePassOver(out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const bool real = start.dtype() == DType::kF64 || step.dtype() == DType::kF64;
    VisitDType(out.dtype(), [&]<typename T>(T) {
      loops.ForEach(
          out.elements(), 1,
          IotaElement<T>{real, start.as<double>(), step.as<double>(), FromScalar<int64_t>(start),
                         FromScalar<int64_t>(step), first, out.data<T>()});
    });
  }
};

}  // namespace weft::kernels
