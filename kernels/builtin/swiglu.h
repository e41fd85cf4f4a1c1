#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct SwiGluValue {
  WEFT_INLINE T operator()(T gate, T up) const {
    return Round<T>(Evaluate<UnaryFn::kSilu>(Widen(gate)) * Widen(up));
  }
};

// Computes out = silu(gate) * up in one pass.
struct SwiGlu {
  static constexpr std::string_view kName = "swiglu";

  const Tensor &gate, &up, &out;

  Cost cost() const { return OnePassOver(gate, up, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(out.dtype(), [&]<typename T>(T) {
      LaunchMap<T, T, T>(loops, MapOperands(out, gate, up), SwiGluValue<T>{});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(out.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

// Writes both gradients of one stretch. The second finds its inputs in the cache.
template <typename T>
struct SwiGluGradStretch {
  static constexpr int64_t kLength = 2048;

  const T *gate, *up, *dy;
  T *dgate, *dup;
  int64_t n;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t stretch) const {
    using W = Wide<T>;
    const int64_t at = stretch * kLength, count = Least(n - at, kLength);
    WriteLine(
        group, count, dgate + at,
        [](W g, W u, W d) { return Evaluate<BinaryFn::kSiluGrad>(g, d * u); }, LineAt(gate + at),
        LineAt(up + at), LineAt(dy + at));
    WriteLine(
        group, count, dup + at, [](W g, W d) { return Evaluate<UnaryFn::kSilu>(g) * d; },
        LineAt(gate + at), LineAt(dy + at));
  }
};

// Computes the gradients of SwiGlu.
struct SwiGluGrad {
  static constexpr std::string_view kName = "swiglu_grad";

  const Tensor &gate, &up, &dy, &dgate, &dup;

  Cost cost() const { return OnePassOver(gate, up, dy, dgate, dup); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(dy.dtype(), [&]<typename T>(T) {
      using Body = SwiGluGradStretch<T>;
      loops.Rows(CeilDiv(dy.elements(), Body::kLength), Body::kLength,
                 Body{gate.data<T>(), up.data<T>(), dy.data<T>(), dgate.data<T>(), dup.data<T>(),
                      dy.elements()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(dy.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
