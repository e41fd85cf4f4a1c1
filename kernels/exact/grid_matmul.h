#pragma once

#include <cmath>
#include <cstddef>

#include "weft/kernels/exact/rounding.h"

namespace weft::kernels {

// A batch of f64 matrices with any strides.
struct StridedMatrices {
  explicit StridedMatrices(const Tensor& x)
      : data(x.data<double>()),
        batch(x.strides()[0]),
        row(x.strides()[1]),
        column(x.strides()[2]) {}

  const double* data;
  int64_t batch, row, column;
};

// A group computes one square of the result, and each of its threads a few spread-out elements.
struct GridMatmulTile {
  static constexpr int kSide = 64, kDepth = 32, kPerThread = 4, kSpread = kSide / kPerThread;
  static constexpr int kPitch = kSide + 1;  // An odd pitch keeps a column in different banks.
  static constexpr int64_t kBytes = (kSide * kSide + 2 * kDepth * kPitch) * sizeof(double);

  StridedMatrices a, b;
  double* out;
  int64_t m, n, k;
  double offset;

  // Copies `count` lines of `depth` terms to to[term * kPitch + line], and pads them with zeros.
  template <typename Group>
  WEFT_INLINE static void Pack(const Group& group, const double* from, int64_t line_stride,
                               int64_t term_stride, int count, int depth, double* to) {
    group.ForEach(kSide * kDepth, [&](int cell) {
      const int line = term_stride == 1 ? cell / kDepth : cell % kSide;
      const int term = term_stride == 1 ? cell % kDepth : cell / kSide;
      to[term * kPitch + line] =
          line < count && term < depth ? from[line * line_stride + term * term_stride] : 0;
    });
  }

  WEFT_INLINE static void AddTerms(const double* left, const double* right, int depth,
                                   double* sums) {
    double own[kPerThread][kPerThread];
    WEFT_UNROLL
    for (int i = 0; i < kPerThread; ++i) {
      WEFT_UNROLL
      for (int j = 0; j < kPerThread; ++j) own[i][j] = sums[(i * kSide + j) * kSpread];
    }
    for (int at = 0; at < depth * kPitch; at += kPitch) {
      WEFT_UNROLL
      for (int i = 0; i < kPerThread; ++i) {
        WEFT_UNROLL
        for (int j = 0; j < kPerThread; ++j) {
          own[i][j] = std::fma(left[at + i * kSpread], right[at + j * kSpread], own[i][j]);
        }
      }
    }
    WEFT_UNROLL
    for (int i = 0; i < kPerThread; ++i) {
      WEFT_UNROLL
      for (int j = 0; j < kPerThread; ++j) sums[(i * kSide + j) * kSpread] = own[i][j];
    }
  }

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t tile, std::byte* memory) const {
    auto* const sums = reinterpret_cast<double*>(memory);
    double *const left = sums + kSide * kSide, *const right = left + kDepth * kPitch;
    const int64_t across = CeilDiv(n, kSide), down = CeilDiv(m, kSide);
    const int64_t matrix = tile / (across * down);
    const int64_t top = tile / across % down * kSide, side = tile % across * kSide;
    const auto rows = static_cast<int>(Least(m - top, kSide));
    const auto columns = static_cast<int>(Least(n - side, kSide));
    group.ForEach(kSide * kSide, [&](int cell) { sums[cell] = offset; });
    group.Sync();
    for (int64_t first = 0; first < k; first += kDepth) {
      const auto depth = static_cast<int>(Least(k - first, kDepth));
      Pack(group, a.data + matrix * a.batch + top * a.row + first * a.column, a.row, a.column, rows,
           depth, left);
      Pack(group, b.data + matrix * b.batch + first * b.row + side * b.column, b.column, b.row,
           columns, depth, right);
      group.Sync();
      group.ForEach(kSpread * kSpread, [&](int thread) {
        const int i = thread / kSpread, j = thread % kSpread;
        if (i < rows && j < columns) AddTerms(left + i, right + j, depth, sums + i * kSide + j);
      });
      group.Sync();
    }
    group.ForEach(rows * columns, [&](int cell) {
      const int i = cell / columns, j = cell % columns;
      out[(matrix * m + top + i) * n + side + j] = sums[i * kSide + j] - offset;
    });
  }
};

// Multiplies f64 [batch, m, k] by [batch, k, n], with any strides, so that the order of the terms
// makes no difference. The k terms may be some of a sum of `terms`, whose parts then add up
// exactly.
//
// Each sum starts from an offset so large that its exponent never changes. A fused multiply-add
// then rounds its product to one fixed grid, whatever was added before. Only a tie could depend on
// that, and no product is a tie if one factor has its lowest bit set. So a sum costs one
// multiply-add for each term, and a term is kept down to 2^-49 times `terms`.
//
// All finite elements must be below 2 in magnitude, and those of one factor odd (see ScaleFactor).
// No library can do this work, since each adds the offset last and not first.
struct GridMatmul {
  static constexpr std::string_view kName = "exact_matmul";
  const Tensor &a, &b;
  int64_t terms;
  const Tensor& out;

  double offset() const { return std::ldexp(1.5, BitsToCount(terms) + 3); }

  Cost cost() const {
    return {
        .dtype = DType::kF64, .bytes = BytesOf(a, b, out), .flops = 2 * out.elements() * a.size(2)};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    using Tile = GridMatmulTile;
    const int64_t m = out.size(1), n = out.size(2), k = a.size(2);
    loops.Tiles(
        out.size(0) * CeilDiv(m, Tile::kSide) * CeilDiv(n, Tile::kSide),
        Tile::kSide * Tile::kSide * k, Tile::kBytes,
        Tile{StridedMatrices(a), StridedMatrices(b), out.data<double>(), m, n, k, offset()});
  }

  bool fast_on_cpu() const { return a.elements() > 0 && b.elements() > 0; }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
