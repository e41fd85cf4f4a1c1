// The kernels that do in one pass what would otherwise take several.

#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "rig.h"
#include "weft/kernels/builtin/cross_entropy.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/builtin/norm.h"
#include "weft/kernels/builtin/place_rows.h"
#include "weft/kernels/builtin/rotary.h"
#include "weft/kernels/builtin/swiglu.h"

namespace weft::testing {
namespace {

TEST_CASE("swiglu and its gradient follow their formulas") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    for (const int64_t n : {0, 3, 4133}) {
      const Input gate = rig.Random({n}, dtype, -6, 6), up = rig.Random({n}, dtype);
      const Input dy = rig.Random({n}, dtype);
      const Tensor out = rig.Out({n}, dtype), dgate = rig.Out({n}, dtype),
                   dup = rig.Out({n}, dtype);
      rig.Run(kernels::SwiGlu{gate, up, out});
      rig.Run(kernels::SwiGluGrad{gate, up, dy, dgate, dup});
      const auto sigmoid = [&](int64_t i) { return 1 / (1 + std::exp(-gate[i])); };
      const auto slope = [&](int64_t i) { return sigmoid(i) * (1 + gate[i] * (1 - sigmoid(i))); };
      rig.Expect(out, Tabulate(n, [&](int64_t i) { return gate[i] * sigmoid(i) * up[i]; }), 1);
      rig.Expect(dup, Tabulate(n, [&](int64_t i) { return gate[i] * sigmoid(i) * dy[i]; }), 1);
      rig.Expect(dgate, Tabulate(n, [&](int64_t i) { return slope(i) * up[i] * dy[i]; }), 4);
    }
  }
}

TEST_CASE("a norm adds a residual first, and its gradient adds another afterwards") {
  Rig rig = Rig::Each();
  constexpr int64_t kWidth = 613;
  const Shape shape = {3, kWidth};
  for (const DType dtype : kFloats) {
    const Input x = rig.Random(shape, dtype), residual = rig.Random(shape, dtype);
    const Input dy = rig.Random(shape, dtype), other = rig.Random(shape, dtype);
    const Tensor out = rig.Out(shape, dtype), sum = rig.Out(shape, dtype),
                 dx = rig.Out(shape, dtype);
    const kernels::NormArgs rms = {.epsilon = 0.5, .center = false};
    rig.Run(kernels::Norm{rms, x, {}, {}, out, residual, sum});
    rig.Run(kernels::NormGrad{rms, sum, {}, dy, dx, other});
    rig.Expect(sum, Tabulate(shape.product(), [&](int64_t i) { return x[i] + residual[i]; }));
    const Values s = rig.Read(sum);
    Values scale(3), along(3);
    for (int64_t i = 0; i < shape.product(); ++i) {
      scale[i / kWidth] += s[i] * s[i] / kWidth;
      along[i / kWidth] += s[i] * dy[i] / kWidth;
    }
    for (double& value : scale) value = 1 / std::sqrt(value + 0.5);
    rig.Expect(out, Tabulate(shape.product(), [&](int64_t i) { return s[i] * scale[i / kWidth]; }),
               1);
    const auto gradient = [&](int64_t i) {
      const double r = scale[i / kWidth];
      return other[i] + r * dy[i] - r * r * r * s[i] * along[i / kWidth];
    };
    rig.Expect(dx, Tabulate(shape.product(), gradient), 4);
  }
}

TEST_CASE("cross-entropy gives each row's loss and log-sum-exp, and refuses a bad target") {
  Rig rig = Rig::Each();
  constexpr int64_t kClasses = 1301;
  for (const DType dtype : kFloats) {
    const Input x = rig.Random({3, kClasses}, dtype, -9, 9), target = rig.Indices({3}, kClasses);
    const Tensor loss = rig.Out({3}, Widened(dtype)), total = rig.Out({3}, Widened(dtype));
    rig.Run(kernels::CrossEntropy{x, target, loss, total});
    const Values totals = Tabulate(3, [&](int64_t row) {
      double sum = 0;
      for (int64_t c = 0; c < kClasses; ++c) sum += std::exp(x[row * kClasses + c]);
      return std::log(sum);
    });
    const auto picked = [&](int64_t row) { return x[row * kClasses + std::lround(target[row])]; };
    rig.Expect(total, totals);
    rig.Expect(loss, Tabulate(3, [&](int64_t row) { return totals[row] - picked(row); }), 16);
    const auto refused = [&] {
      rig.Run(kernels::CrossEntropy{x, rig.Make({3}, DType::kI64, {0, 1301, 2}), loss, total});
      rig.Synchronize();
    };
    CHECK_THROWS_WITH(refused(), Catch::Matchers::ContainsSubstring("1301"));
  }
}

TEST_CASE("a product is added to what its result holds") {
  Rig rig = Rig::Each();
  // On a CPU, these sizes take the tiny path, blocks of few rows, one column, and oneDNN.
  for (const Shape& sizes :
       {Shape{3, 4, 5}, Shape{2, 300, 70}, Shape{40, 30, 1}, Shape{201, 200, 203}}) {
    const int64_t m = sizes[0], k = sizes[1], n = sizes[2];
    for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF64}) {
      if (dtype == DType::kF64 && m > 200) continue;
      const Input a = rig.View(rig.Random({k, m}, dtype).Transpose(0, 1));
      const Input b = rig.Random({k, n}, dtype);
      Values product(m * n);
      for (int64_t i = 0; i < m * n; ++i) {
        for (int64_t l = 0; l < k; ++l) product[i] += a[i / n * k + l] * b[l * n + i % n];
      }
      for (const DType result : {dtype, Widened(dtype)}) {
        CAPTURE(sizes, dtype, result);
        const Input sum = rig.Random({m, n}, result, -20, 20);
        rig.Run(kernels::Matmul{a, b, {}, sum, /*accumulate=*/true});
        rig.Expect(sum, Tabulate(m * n, [&](int64_t i) { return sum[i] + product[i]; }),
                   static_cast<double>(20 + k));
      }
    }
  }
}

TEST_CASE("rotary takes each row's position from a tensor") {
  Rig rig = Rig::Each();
  const Input x = rig.Random({2, 2, 1, 2}, DType::kF32);
  const Input positions = rig.Make({4}, DType::kI64, {5, 0, -2, 9});
  const Tensor out = rig.Out(x.shape(), DType::kF32);
  rig.Run(kernels::Rotary{x, rig.Make({1}, DType::kF32, {0.25}), 77, false, out, positions});
  const auto turned = [&](int64_t i) {
    const double angle = 0.25 * positions[i / 2];
    return x[i] * std::cos(angle) + (i % 2 == 0 ? -x[i + 1] : x[i - 1]) * std::sin(angle);
  };
  rig.Expect(out, Tabulate(8, turned), 4);
}

TEST_CASE("rows are placed where a tensor says, and nowhere else") {
  Rig rig = Rig::Each();
  const Input out = rig.Make({2, 3, 2}, DType::kBF16, Values(12, 9));
  const Input rows = rig.Make({2, 2, 2}, DType::kBF16, {1, 2, 3, 4, 5, 6, 7, 8});
  rig.Run(kernels::PlaceRows{rows, rig.Make({2, 2}, DType::kI64, {2, 0, 1, 2}), "cache", out});
  rig.ExpectExactly(out, {3, 4, 9, 9, 1, 2, 9, 9, 5, 6, 7, 8});
  rig.Run(kernels::PlaceRows{rows, rig.Make({2, 2}, DType::kI64, {-1, 1, -1, -1}), "cache", out});
  rig.ExpectExactly(out, {3, 4, 3, 4, 1, 2, 9, 9, 5, 6, 7, 8});
  const auto refused = [&] {
    rig.Run(kernels::PlaceRows{rows, rig.Make({2, 2}, DType::kI64, {2, 0, 3, 2}), "cache", out});
    rig.Synchronize();
  };
  CHECK_THROWS_WITH(refused(), Catch::Matchers::ContainsSubstring("cache"));
}

}  // namespace
}  // namespace weft::testing
