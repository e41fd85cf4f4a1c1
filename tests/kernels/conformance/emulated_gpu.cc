#include "weft/tests/kernels/conformance/emulated_gpu.h"

#include <absl/log/absl_check.h>

#include <algorithm>
#include <numeric>

namespace weft::testing {
namespace {

// The definition of a column-major GEMM, with the checks that BLAS makes.
template <typename T, typename Out>
void ColumnMajorGemm(const kernels::Gemm& gemm) {
  const kernels::GemmShape& s = gemm.shape;
  ABSL_CHECK(s.batch > 0 && s.m > 0 && s.n > 0 && s.k > 0);
  ABSL_CHECK(s.a.leading >= (s.a.transposed ? s.k : s.m));
  ABSL_CHECK(s.b.leading >= (s.b.transposed ? s.n : s.k));
  const auto at = [](const void* data, const kernels::GemmFactor& f, int64_t batch, int64_t row,
                     int64_t column) -> double {
    if (f.transposed) std::swap(row, column);
    return static_cast<const T*>(data)[batch * f.batch_stride + row + column * f.leading];
  };
  Out* c = static_cast<Out*>(gemm.c);
  for (int64_t batch = 0; batch < s.batch; ++batch) {
    for (int64_t column = 0; column < s.n; ++column) {
      for (int64_t row = 0; row < s.m; ++row) {
        double sum = gemm.bias != nullptr ? double{static_cast<const Out*>(gemm.bias)[row]} : 0;
        if (gemm.accumulate) sum += double{*c};
        for (int64_t l = 0; l < s.k; ++l) {
          sum += at(gemm.a, s.a, batch, row, l) * at(gemm.b, s.b, batch, l, column);
        }
        *c++ = kernels::Convert<Out>(sum);
      }
    }
  }
}

}  // namespace

void EmulatedGpu::RunBlocks(const kernels::Grid& grid, bool uses_barriers,
                            EmulatedBlock::Program program) {
  ABSL_CHECK(grid.blocks > 0 && grid.blocks <= max_blocks());
  ++launches_;
  for (int i = grid.blocks - 1; i >= 0; --i) block_.Run(grid, i, uses_barriers, program);
}

// Like a radix sort, it sees only the bits it is told of.
void EmulatedGpu::SortPairs(const kernels::SortablePairs& pairs) {
  ABSL_CHECK(pairs.bits > 0 && pairs.values != pairs.sorted_values);
  const int unseen = 64 - pairs.bits;
  std::vector<int64_t> order(pairs.count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return pairs.keys[a] << unseen < pairs.keys[b] << unseen;
  });
  for (int64_t i = 0; i < pairs.count; ++i) {
    pairs.sorted_keys[i] = pairs.keys[order[i]];
    pairs.sorted_values[i] = pairs.values[order[i]];
  }
}

void EmulateGemm(const kernels::Gemm& gemm) {
  kernels::VisitFloat(gemm.shape.dtype, [&]<typename T>(T) {
    gemm.shape.wide_result ? ColumnMajorGemm<T, float>(gemm) : ColumnMajorGemm<T, T>(gemm);
  });
}

bool EmulatedGpu::Multiply(const kernels::Gemm& gemm) {
  ++blas_calls_;
  EmulateGemm(gemm);
  return true;
}

}  // namespace weft::testing
