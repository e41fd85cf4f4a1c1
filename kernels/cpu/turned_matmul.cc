#include "weft/kernels/cpu/turned_matmul.h"

#include <algorithm>

#include "weft/kernels/cpu/float_array.h"
#include "weft/kernels/portable/element.h"

namespace weft::kernels {
namespace {

// A strip is some columns of b, and a band is the strips whose results are turned back together.
struct Strips {
  static constexpr int64_t kStrip = simd::kStripRows, kBand = 16 * kStrip;
  // This many floats of the turned a are used at a time, which stay in L2.
  static constexpr int64_t kTurnedFloats = 32768;

  const simd::Maps& maps;
  const simd::Products& products;
  const MatmulProblem& p;
  const Tensor &a, &b, &bias, &out;

  const int64_t width = CeilDiv(p.m, products.lanes) * products.lanes;
  const int64_t depth = CeilDiv(p.k, CeilDiv(p.k* width, kTurnedFloats));

  // Computes the result's columns from `begin` to `end`.
  void Compute(int64_t begin, int64_t end, Scratch& scratch) const {
    const auto [turned, sums, rows, widened, start] =
        scratch.Arrays(p.k * width, kBand * width, p.m * kBand, kStrip * depth, kBand);
    if (width > p.m) maps.fill(0, turned, p.k * width);
    FloatArray(maps, a).ReadMatrix(0, p.k, p.m, p.a.column, p.a.row, turned, width);
    for (int64_t column = begin; column < end; column += kBand) {
      const int64_t n = std::min(kBand, end - column);
      for (int64_t first = 0; first < p.k; first += depth) {
        for (int64_t j = 0; j < n; j += kStrip) {
          float* const own = sums + j * width;
          Multiply({.m = std::min(kStrip, n - j),
                    .n = width,
                    .k = std::min(depth, p.k - first),
                    .b = turned + first * width,
                    .b_row = width,
                    .c = own,
                    .c_row = width,
                    .start = first > 0 ? own : nullptr,
                    .start_row = width},
                   (column + j) * p.b.column + first, widened);
        }
      }
      const FloatArray result(maps, out);
      float* const to = result.Target(column, rows);
      const int64_t to_row = to == rows ? kBand : p.n;
      maps.transpose(sums, width, to, to_row, n, p.m);
      const float* const added = p.bias ? FloatArray(maps, bias).Read(column, n, start) : nullptr;
      for (int64_t r = 0; r < p.m; ++r) {
        float* const row = to + r * to_row;
        if (p.bias) maps.binary[static_cast<int>(BinaryFn::kAdd)](row, added, row, n);
        result.Write(r * p.n + column, n, row);
      }
    }
  }

  // The product's left side is the strip of b that starts at element `at`. One of 16-bit floats
  // passes through `widened`.
  void Multiply(simd::Product<float> product, int64_t at, float* widened) const {
    const int64_t size = SizeOf(p.dtype), stride = p.b.column * size;
    const std::byte* const first = b.data<std::byte>() + at * size;
    const bool in_place = p.dtype == DType::kF32;
    if (!in_place)
      maps.copy_rows(p.dtype, first, p.b.column, widened, product.k, product.m, product.k);
    product.a = in_place ? b.data<float>() + at : widened;
    product.a_row = in_place ? p.b.column : product.k;
    products.strip(product, {first + kStrip * stride, product.m, product.k * size, stride});
  }
};

}  // namespace

void TurnedMatmul(const simd::Maps& maps, const simd::Products& products, Workers& workers,
                  const MatmulProblem& problem, const Tensor& a, const Tensor& b,
                  const Tensor& bias, const Tensor& out) {
  constexpr int64_t kStrip = Strips::kStrip;
  const Strips strips = {maps, products, problem, a, b, bias, out};
  workers.Split(CeilDiv(problem.n, kStrip), kStrip * problem.k * problem.m / 8,
                [&](int64_t begin, int64_t end, Scratch& scratch) {
                  strips.Compute(begin * kStrip, std::min(end * kStrip, problem.n), scratch);
                });
}

}  // namespace weft::kernels
