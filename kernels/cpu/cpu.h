#pragma once

#include <algorithm>

#include "weft/kernels/cpu/float_array.h"
#include "weft/kernels/cpu/onednn_matmul.h"
#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/cpu/workers.h"
#include "weft/kernels/kernel_call.h"
#include "weft/kernels/portable/host_loops.h"

namespace weft::kernels {

// What the kernels of one CPU device run on. Portable bodies see only its loops. The fast bodies in
// this folder also use its threads, the vector routines for this processor, and oneDNN.
class Cpu : public HostLoops {
 public:
  explicit Cpu(int threads)
      : HostLoops([this](int64_t n, int64_t grain, Range body) {
          workers.Split(n, Workers::kGrain / std::max<int64_t>(grain, 1) + 1,
                        [&](int64_t begin, int64_t end, kernels::Scratch&) { body(begin, end); });
        }),
        workers(threads) {}

  void Run(const KernelCall& call) { call.type_->run_on_cpu(*this, call.kernel_); }

  FloatArray Floats(const Tensor& tensor) const { return {maps, tensor}; }
  simd::UnaryLoop Loop(UnaryFn fn) const { return maps.unary[static_cast<int>(fn)]; }
  simd::BinaryLoop Loop(BinaryFn fn) const { return maps.binary[static_cast<int>(fn)]; }
  // Returns the loop that merges two partial results of a reduction.
  simd::BinaryLoop Loop(ReduceFn fn) const {
    return Loop(fn == ReduceFn::kMax   ? BinaryFn::kMaximum
                : fn == ReduceFn::kMin ? BinaryFn::kMinimum
                                       : BinaryFn::kAdd);
  }

  const simd::Maps& maps = simd::BestMaps();
  const simd::Rows& rows = simd::BestRows();
  const simd::Products& products = simd::BestProducts();
  const simd::Draws& draws = simd::BestDraws();
  Workers workers;
  OneDnnMatmul onednn;
};

}  // namespace weft::kernels
