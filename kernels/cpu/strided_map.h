#pragma once

#include <array>

#include "weft/kernels/cpu/float_array.h"
#include "weft/kernels/portable/host_loops.h"

namespace weft::kernels {

// Calls body(in, to, n) on blocks that cover `out`, where in[i] holds n floats of input i and `to`
// takes n results. The tensors suit FloatArray and have any strides; inputs broadcast to `out`.
template <typename Body, typename... Inputs>
void Map(const simd::Maps& maps, HostLoops& loops, const Body& body, const Tensor& out,
         const Inputs&... inputs) {
  constexpr int kInputs = sizeof...(Inputs);
  const Layout layout = MakeLayout({&out, &inputs...});
  const FloatArray arrays[] = {{maps, out}, {maps, inputs}...};
  const auto& strides = layout.strides[0].of;
  loops.ForEachRun(layout, [&](const Offsets& offsets, int64_t length) {
    Block buffers[1 + kInputs];
    ForBlocks(0, length, [&](int64_t start, int64_t n) {
      const auto at = [&](int i) { return offsets.of[i] + start * strides[i]; };
      std::array<const float*, kInputs> in;
      for (int i = 1; i <= kInputs; ++i) {
        in[i - 1] = arrays[i].Read(at(i), n, buffers[i].values, strides[i]);
      }
      float* to = arrays[0].Target(at(0), buffers[0].values, strides[0]);
      body(in, to, n);
      arrays[0].Write(at(0), n, to, strides[0]);
    });
  });
}

}  // namespace weft::kernels
