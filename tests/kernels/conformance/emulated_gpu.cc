#include "weft/tests/kernels/conformance/emulated_gpu.h"

#include <absl/log/absl_check.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "weft/kernels/grid/grid_kernels.h"
#include "weft/kernels/portable/index_kernels.h"
#include "weft/kernels/portable/list_kernels.h"
#include "weft/kernels/portable/map_kernels.h"
#include "weft/kernels/portable/position_kernels.h"
#include "weft/kernels/portable/product_kernels.h"
#include "weft/kernels/portable/reduce_kernels.h"
#include "weft/kernels/portable/row_kernels.h"
#include "weft/tests/kernels/conformance/emulated_block.h"

namespace weft::testing {
namespace {

// The definition of a column-major GEMM, with the checks that BLAS makes.
template <typename T, typename Out>
void ColumnMajorGemm(const internal::Gemm& gemm) {
  const internal::GemmShape& s = gemm.shape;
  ABSL_CHECK(s.batch > 0 && s.m > 0 && s.n > 0 && s.k > 0);
  ABSL_CHECK(s.a.leading >= (s.a.transposed ? s.k : s.m));
  ABSL_CHECK(s.b.leading >= (s.b.transposed ? s.n : s.k));
  const auto at = [](const void* data, const internal::GemmFactor& f, int64_t batch, int64_t row,
                     int64_t column) -> double {
    if (f.transposed) std::swap(row, column);
    return static_cast<const T*>(data)[batch * f.batch_stride + row + column * f.leading];
  };
  Out* c = static_cast<Out*>(gemm.c);
  for (int64_t batch = 0; batch < s.batch; ++batch) {
    for (int64_t column = 0; column < s.n; ++column) {
      for (int64_t row = 0; row < s.m; ++row) {
        double sum = gemm.bias != nullptr ? double{static_cast<const Out*>(gemm.bias)[row]} : 0;
        for (int64_t l = 0; l < s.k; ++l) {
          sum += at(gemm.a, s.a, batch, row, l) * at(gemm.b, s.b, batch, l, column);
        }
        *c++ = internal::Convert<Out>(sum);
      }
    }
  }
}

// The Backend of grid/grid_launcher.h.
struct Backend {
  // So few that every grid strides.
  static int max_blocks() { return 3; }

  template <typename Program>
  void Launch(const internal::Grid& grid, const Program& program) {
    static_assert(std::is_trivially_copyable_v<Program> && sizeof(Program) <= 4096);
    Run(grid, Program::kUsesBarriers, program);
  }

  void Run(const internal::Grid& grid, bool uses_barriers, EmulatedBlock::Program program) {
    ABSL_CHECK(grid.blocks > 0 && grid.blocks <= max_blocks());
    ++launches;
    for (int i = grid.blocks - 1; i >= 0; --i) block.Run(grid, i, uses_barriers, program);
  }

  static void* Allocate(int64_t bytes) { return std::memset(new std::byte[bytes], 0xff, bytes); }
  static void Free(void* data) { delete[] static_cast<std::byte*>(data); }
  static void Upload(const void* host, void* to, int64_t bytes) { std::memcpy(to, host, bytes); }
  static void Reach(const Tensor&) {}
  internal::BadIndex* bad_index() { return &flag; }

  // Like a radix sort, it sees only the bits it is told of.
  static void SortPairs(const internal::SortablePairs& pairs) {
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

  bool Multiply(const internal::Gemm& gemm) {
    ++blas_calls;
    internal::VisitFloat(gemm.shape.dtype, [&]<typename T>(T) {
      gemm.shape.wide_result ? ColumnMajorGemm<T, float>(gemm) : ColumnMajorGemm<T, T>(gemm);
    });
    return true;
  }

  EmulatedBlock block;
  internal::BadIndex flag;
  int64_t launches = 0;
  int64_t blas_calls = 0;
};

}  // namespace

struct EmulatedGpu::Parts {
  Backend backend;
  internal::GridKernels<Backend> kernels{backend};
};

EmulatedGpu::EmulatedGpu() : parts_(std::make_unique<Parts>()) {}
EmulatedGpu::~EmulatedGpu() = default;

internal::Kernels& EmulatedGpu::kernels() { return parts_->kernels; }
void EmulatedGpu::Synchronize() { internal::ThrowIfFound(parts_->backend.flag); }
int64_t EmulatedGpu::launches() const { return parts_->backend.launches; }
int64_t EmulatedGpu::blas_calls() const { return parts_->backend.blas_calls; }

}  // namespace weft::testing
