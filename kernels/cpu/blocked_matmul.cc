#include "weft/kernels/cpu/blocked_matmul.h"

#include <algorithm>

#include "weft/kernels/cpu/float_array.h"
#include "weft/kernels/portable/element.h"

namespace weft::kernels {
namespace {

// The length of the fewest equal pieces of `size` that are at most `most`, a multiple of `unit`.
int64_t EvenPiece(int64_t size, int64_t most, int64_t unit) {
  return CeilDiv(CeilDiv(size, CeilDiv(size, most)), unit) * unit;
}

// A product computed in Ts. A thread takes blocks of the result, and copies what it needs to where
// it stays in cache: some columns of a to L2, and a panel of b, one tile wide, to L1. The next
// panel is prefetched meanwhile, so b comes from memory at no cost even where a has few rows.
template <typename T>
struct Blocks {
  const simd::Maps& maps;
  const simd::Products& products;
  const MatmulProblem& p;
  const Tensor &a, &b, &bias, &out;

  const bool in_place = out.dtype() == DTypeOf<T>();
  const int64_t panel_width = products.tile_bytes / int64_t{sizeof(T)};
  // A panel has 16 KiB, or 32 KiB with AVX-512's wide tiles.
  const int64_t depth = EvenPiece(p.k, products.tile_bytes > 64 ? 128 : 256, 16);
  // The padding keeps a's rows in different cache sets.
  const int64_t pitch = depth + 16;

  void Run(Workers& workers) const {
    // Large blocks copy a and b less often. They are cut further until each range gets as many, or
    // so many that one more hardly matters.
    int64_t down = CeilDiv(p.m, 264), across = CeilDiv(p.n, in_place ? 2048 : 512);
    const int64_t ranges = workers.Ranges(p.batch * p.m * p.n * p.k / 8);
    while (p.batch * down * across % ranges != 0 && p.batch * down * across < 8 * ranges) {
      if (p.n > 128 * across) {
        ++across;
      } else if (p.m > 24 * down) {
        ++down;
      } else {
        break;
      }
    }
    const int64_t height = EvenPiece(p.m, CeilDiv(p.m, down), 6);
    const int64_t width = EvenPiece(p.n, CeilDiv(p.n, across), panel_width);
    down = CeilDiv(p.m, height);
    across = CeilDiv(p.n, width);
    workers.Split(p.batch * down * across, height * width * p.k / 8,
                  [&](int64_t begin, int64_t end, Scratch& scratch) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t row = task / across % down * height;
                      const int64_t column = task % across * width;
                      Compute(task / (down * across), row, std::min(height, p.m - row), column,
                              std::min(width, p.n - column), scratch);
                    }
                  });
  }

  // The m by n block at (row, column) of matrix i.
  void Compute(int64_t i, int64_t row, int64_t m, int64_t column, int64_t n,
               Scratch& scratch) const {
    const int64_t corner = (i * p.m + row) * p.n + column;
    const int64_t start_size = CeilDiv(n, panel_width) * panel_width;
    const int64_t sums_row = in_place ? p.n : start_size + 16;
    T* const panel = scratch.Reserve<T>(depth * panel_width + m * pitch + start_size +
                                        (in_place ? 0 : m * sums_row));
    T* const left = panel + depth * panel_width;
    T* const start = left + m * pitch;
    T* const sums = in_place ? out.data<T>() + corner : start + start_size;
    if (p.bias) Pack(bias, column, {0, 0, 1}, 1, n, start, n);
    if (p.accumulate && !in_place) Pack(out, corner, {0, p.n, 1}, m, n, sums, sums_row);
    for (int64_t first = 0; first < p.k; first += depth) {
      const int64_t k = std::min(depth, p.k - first);
      Pack(a, i * p.a.batch + row * p.a.row + first * p.a.column, p.a, m, k, left, pitch);
      for (int64_t j = 0; j < n; j += panel_width) {
        const int64_t w = std::min(panel_width, n - j);
        const int64_t at = i * p.b.batch + first * p.b.row + (column + j) * p.b.column;
        Pack(b, at, p.b, k, w, panel, panel_width);
        simd::Product<T> product = {m, w,     k,           left,     pitch,
                                    1, panel, panel_width, sums + j, sums_row};
        const bool adds = first > 0 || p.accumulate;
        product.start = adds ? sums + j : p.bias ? start + j : nullptr;
        product.start_row = adds ? sums_row : 0;
        const simd::Lookahead next =
            PanelOfB(at + w * p.b.column, k, std::min(panel_width, n - j - w));
        if constexpr (std::is_same_v<T, float>) {
          products.panel_f32(product, next);
        } else {
          products.panel_f64(product, next);
        }
      }
    }
    if constexpr (std::is_same_v<T, float>) {
      for (int64_t r = 0; r < m; ++r) {
        FloatArray(maps, out).Write(corner + r * p.n, n, sums + r * sums_row);
      }
    }
  }

  // Where k rows and w columns of b lie, if either are contiguous.
  simd::Lookahead PanelOfB(int64_t at, int64_t k, int64_t w) const {
    if (w == 0) return {};
    const int64_t size = SizeOf(p.dtype);
    const std::byte* const first = b.data<std::byte>() + at * size;
    if (p.b.column == 1) return {first, k, w * size, p.b.row * size};
    if (p.b.row == 1) return {first, w, k * size, p.b.column * size};
    return {};
  }

  // Copies part of x, which has these strides, into contiguous rows of Ts.
  void Pack(const Tensor& x, int64_t at, const MatmulProblem::Strides& strides, int64_t rows,
            int64_t columns, T* to, int64_t to_row) const {
    if constexpr (std::is_same_v<T, float>) {
      FloatArray(maps, x).ReadMatrix(at, rows, columns, strides.row, strides.column, to, to_row);
    } else {
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t c = 0; c < columns; ++c) {
          to[r * to_row + c] = x.data<T>()[at + r * strides.row + c * strides.column];
        }
      }
    }
  }
};

}  // namespace

void BlockedMatmul(const simd::Maps& maps, const simd::Products& products, Workers& workers,
                   const MatmulProblem& problem, const Tensor& a, const Tensor& b,
                   const Tensor& bias, const Tensor& out) {
  if (problem.dtype == DType::kF64) {
    Blocks<double>{maps, products, problem, a, b, bias, out}.Run(workers);
  } else {
    Blocks<float>{maps, products, problem, a, b, bias, out}.Run(workers);
  }
}

}  // namespace weft::kernels
