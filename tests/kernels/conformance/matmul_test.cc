#include "weft/kernels/builtin/matmul.h"

#include <array>
#include <cmath>

#include "rig.h"
#include "weft/kernels/grid/gemm.h"

namespace weft::testing {
namespace {

enum class Form { kDense, kTransposed, kPadded, kEveryOther, kOneRow, kOneMatrix };
constexpr int kForms = 6;

// `shape` is [batch, rows, columns].
Input Factor(Rig& rig, const Shape& shape, DType dtype, Form form) {
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  const int64_t size = rows * columns;
  const Dims strides[kForms] = {
      {size, columns, 1},         {size, 1, rows}, {size + 3 * rows, columns + 3, 1},
      {2 * size, 2 * columns, 2}, {columns, 0, 1}, {0, columns, 1}};
  const Input memory = rig.Random({shape[0] * (2 * size + 3 * rows + columns) + 1}, dtype);
  return rig.View(memory.AsStrided(shape, strides[static_cast<int>(form)], form == Form::kPadded));
}

void Check(Rig& rig, DType dtype, const Dims& sizes, int left, int right) {
  CAPTURE(sizes, left, right);
  const int64_t batch = sizes[0], m = sizes[1], k = sizes[2], n = sizes[3];
  const Input a = Factor(rig, {batch, m, k}, dtype, static_cast<Form>(left));
  const Input b = Factor(rig, {batch, k, n}, dtype, static_cast<Form>(right));
  const Input bias = (left + right) % 2 == 0 ? rig.Random({n}, dtype) : Input{{}, Values(n, 0)};
  const auto element = [&](int64_t i) {
    double sum = bias[i % n];
    for (int64_t l = 0; l < k; ++l) sum += a[i / n * k + l] * b[(i / n / m * k + l) * n + i % n];
    return sum;
  };
  const auto unbatched = [&](const Tensor& x) {
    return batch == 1 ? x.AsStrided(x.shape().Without(0), x.strides().Without(0)) : x;
  };
  const Tensor out = rig.Out({batch, m, n}, dtype);
  rig.Run(kernels::Matmul{unbatched(a), unbatched(b), bias, unbatched(out)});
  rig.Expect(out, Tabulate(out.elements(), element), 2 + k);
}

TEST_CASE("products take factors with any strides") {
  Rig rig = Rig::Each();
  for (const Dims& sizes :
       {Dims{1, 5, 7, 11}, Dims{2, 3, 5, 2}, Dims{1, 1, 7, 3}, Dims{2, 3, 1, 1}}) {
    for (int i = 0; i < kForms * kForms; ++i)
      Check(rig, DType::kF32, sizes, i / kForms, i % kForms);
  }
  if (rig.emulated() != nullptr) CHECK(rig.emulated()->blas_calls() == 4 * kForms * kForms);
}

TEST_CASE("products work in every dtype, and an empty sum is the bias") {
  Rig rig = Rig::Each();
  const Dims all_sizes[] = {{0, 2, 3, 4}, {1, 0, 3, 4},   {1, 2, 0, 4},   {2, 2, 3, 0},
                            {1, 1, 1, 1}, {1, 1, 67, 37}, {3, 7, 16, 19}, {1, 17, 40, 33}};
  for (const DType dtype : kNumbers) {
    for (const Dims& sizes : all_sizes) {
      for (const auto& [left, right] : {std::pair{0, 0}, {0, 1}, {1, 3}}) {
        Check(rig, dtype, sizes, left, right);
      }
    }
  }
}

TEST_CASE("a batch of a few rows times a linear layer's weight is right at every edge") {
  Rig rig = Rig::Each();
  // The sizes leave parts of vectors, strips and blocks over, and the last needs two passes.
  for (const Dims& sizes :
       {Dims{1, 9, 41, 209}, Dims{1, 16, 64, 48}, Dims{1, 23, 57, 31}, Dims{1, 57, 530, 59}}) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) Check(rig, dtype, sizes, 0, 1);
  }
}

TEST_CASE("16-bit products are summed in f32") {
  Rig rig = Rig::Each();
  for (const DType dtype : {DType::kBF16, DType::kF16}) {
    const Input ones = rig.Make({2, 4096}, dtype, Values(8192, 1));
    const Tensor out = rig.Out({2, 2}, dtype);
    rig.Run(kernels::Matmul{ones, ones.Transpose(0, 1), {}, out});
    rig.ExpectExactly(out, Values(4, 4096));
  }
}

TEST_CASE("f16 factors can give an f32 result that f16 could not hold") {
  Rig rig = Rig::Each();
  for (const auto& [m, k, n] :
       {std::array<int64_t, 3>{1, 70, 9}, {40, 70, 1}, {40, 70, 33}, {2, 0, 3}}) {
    const Input a = rig.Make({m, k}, DType::kF16, Values(m * k, 300));
    const Input b = rig.Make({k, n}, DType::kF16, Values(k * n, 500));
    const Input bias = rig.Make({n}, DType::kF32, Values(n, 100001));
    const Tensor out = rig.Out({m, n}, DType::kF32);
    rig.Run(kernels::Matmul{a, b, bias, out});
    rig.ExpectExactly(out, Values(m * n, 150000.0 * static_cast<double>(k) + 100001));
  }
}

TEST_CASE("a linear layer reaches BLAS as the usual transposed call, with no copy") {
  // y[8, 32] = x[8, 16] w[32, 16]^T is gemm(T, N, 32, 8, 16, w, 16, x, 16, y, 32).
  const auto x = kernels::AsGemmFactor({8, 16}, {16, 1});
  const auto w = kernels::AsGemmFactor({16, 32}, {1, 16});
  REQUIRE((x && w));
  CHECK(kernels::RowMajorGemm(DType::kF32, {8, 32}, 16, *x, *w) ==
        kernels::GemmShape{DType::kF32, 1, 32, 8, 16, {true, 16, 0}, {false, 16, 0}});
}

}  // namespace
}  // namespace weft::testing
