#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/base/dtype.h"
#include "weft/kernels/kernel_args.h"

// Vector loops over contiguous arrays. Each is compiled for several instruction sets, and the
// functions here return the best that the processor has. Arrays need no alignment, and an output
// may be an input. An element's result does not depend on its position or on the length.
namespace weft::kernels::simd {

using UnaryLoop = void (*)(const float* x, float* out, int64_t n);
using BinaryLoop = void (*)(const float* a, const float* b, float* out, int64_t n);

// One AdamW step of one parameter, with the constants folded.
struct AdamStep {
  float grad_scale, decay, beta1, one_minus_beta1, beta2, one_minus_beta2;
  float step_size, inverse_root_correction, epsilon;
};

struct SgdStep {
  float grad_scale, weight_decay, momentum, rate;
};

struct Maps {
  void (*fill)(float value, float* out, int64_t n);
  // From f32 to `dtype`, a 16-bit float or bool.
  void (*narrow)(DType dtype, const float* x, void* out, int64_t n);
  // out[r * out_stride + c] = x[r * x_stride + c], from any float `dtype` but f64.
  void (*copy_rows)(DType dtype, const void* x, int64_t x_stride, float* out, int64_t out_stride,
                    int64_t rows, int64_t columns);
  UnaryLoop unary[static_cast<int>(UnaryFn::kSilu) + 1];
  BinaryLoop binary[static_cast<int>(BinaryFn::kGe) + 1];  // Null for kPow.
  UnaryLoop log1p, expm1, floor, round;
  // Computes softplus, or its derivative if `slope` is true.
  void (*softplus)(bool slope, float beta, float threshold, const float* x, float* out, int64_t n);
  // Turns the pairs (x[i], x[half + i]).
  void (*rotate)(const float* x, const float* cos, const float* sin, float* out, int64_t half);
  // out[c * out_stride + r] = x[r * x_stride + c], for any 4-byte elements.
  void (*transpose)(const float* x, int64_t x_stride, float* out, int64_t out_stride, int64_t rows,
                    int64_t columns);
  void (*adam)(const AdamStep& step, const float* grad, float* parameter, float* first,
               float* second, int64_t n);
  // `velocity` may be null.
  void (*sgd)(const SgdStep& step, const float* grad, float* parameter, float* velocity, int64_t n);
};
const Maps& BestMaps();

// Loops over one row. Sums are taken in f32 over short stretches, and in f64 across them.
struct Rows {
  double (*sum)(const float* x, int64_t n);
  double (*dot)(const float* a, const float* b, int64_t n);
  // The sum of squares, with each taken in f64, where none overflows or vanishes.
  double (*wide_sum_squares)(const float* x, int64_t n);
  // NaN if there is one.
  float (*max)(const float* x, int64_t n);
  float (*min)(const float* x, int64_t n);
  // The first position of `value`, which may be NaN, or n.
  int64_t (*find)(const float* x, float value, int64_t n);
  // The sum of exp(x * scale - shift). The terms go to `out` unless it is null.
  double (*sum_exp)(const float* x, float scale, float shift, float* out, int64_t n);
  // out = (x - shift) * scale.
  void (*shift_scale)(const float* x, float shift, float scale, float* out, int64_t n);
  // out = a * (b - shift) * scale.
  void (*scaled_product)(const float* a, const float* b, float shift, float scale, float* out,
                         int64_t n);
  // out = a + b * scale.
  void (*add_scaled)(const float* a, const float* b, float scale, float* out, int64_t n);
  // Keys that ascend in the order of Sort, with the position in their low 32 bits.
  void (*sort_keys)(const float* x, bool descending, uint64_t* keys, int64_t n);
};
const Rows& BestRows();

// Positions `first` to `first + n` of the random stream `key`, as portable/philox.h defines it.
struct Draws {
  void (*uniform)(uint64_t key, uint64_t first, float* out, int64_t n);
  void (*normal)(uint64_t key, uint64_t first, float* out, int64_t n);
  // out = x * scale, or 0 where the word is below `threshold`.
  void (*dropout)(uint64_t key, uint64_t first, uint64_t threshold, float scale, const float* x,
                  float* out, int64_t n);
};
const Draws& BestDraws();

// c[m, n] = start + a[m, k] * b, where rows of b, c and start are contiguous.
template <typename T>
struct Product {
  int64_t m, n, k;
  const T* a;
  int64_t a_row, a_column;  // Strides, like the others.
  const void* b;
  int64_t b_row;
  T* c;
  int64_t c_row;
  const T* start = nullptr;  // Null for zeros. It may be c, or a bias with a stride of 0.
  int64_t start_row = 0;
};

// Memory that will be needed soon: `runs` stretches of `length` bytes, `stride` bytes apart.
struct Lookahead {
  const std::byte* first = nullptr;
  int64_t runs = 0, length = 0, stride = 0;
};

// The most rows of a in one call of Products::strip.
inline constexpr int64_t kStripRows = 12;

struct Products {
  int64_t lanes;  // How many floats a vector has.
  // The width of the widest tile of c that fits in registers.
  int64_t tile_bytes;
  // Whether large products are quicker on these tiles than in oneDNN, as measured for AVX2.
  bool beats_onednn;
  // b is [k, n], of Ts, and should be in cache.
  void (*tiled_f32)(const Product<float>& product);
  void (*tiled_f64)(const Product<double>& product);
  // The same for an n that spans at most one tile, and prefetches `next` between the tiles.
  void (*panel_f32)(const Product<float>& product, const Lookahead& next);
  void (*panel_f64)(const Product<double>& product, const Lookahead& next);
  // This is for a few contiguous rows of a large a, and a b that is in cache and whose n is a
  // multiple of `lanes`. `next` has a run for each row, which is prefetched while that row is read.
  void (*strip)(const Product<float>& product, const Lookahead& next);
  // For few rows of a, which are contiguous: b, of any float `dtype` but f64, is read from memory
  // once. It is [k, n] for the first and [n, k] for the second.
  void (*streamed)(const Product<float>& product, DType dtype);
  void (*streamed_transposed)(const Product<float>& product, DType dtype);
};
const Products& BestProducts();

}  // namespace weft::kernels::simd
