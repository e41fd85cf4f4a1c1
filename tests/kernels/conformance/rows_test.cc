#include <cmath>

#include "rig.h"
#include "weft/kernels/builtin/cross_entropy.h"
#include "weft/kernels/builtin/norm.h"
#include "weft/kernels/builtin/softmax.h"

namespace weft::testing {
namespace {

const Shape kShapes[] = {{0, 5}, {3, 0}, {2, 1}, {5, 37}, {1, 1031}};

// For each row, the sum of term(element).
Values RowSums(const Shape& shape, const std::function<double(int64_t)>& term) {
  return Tabulate(shape[0], [&](int64_t row) {
    long double sum = 0;
    for (int64_t c = 0; c < shape[1]; ++c) sum += term(row * shape[1] + c);
    return static_cast<double>(sum);
  });
}

TEST_CASE("softmax and its gradient agree with their formulas") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    for (const Shape& shape : kShapes) {
      for (const bool log : {false, true}) {
        const int64_t n = shape[1];
        const Input x = rig.Random(shape, dtype);
        const Values totals = RowSums(shape, [&](int64_t i) { return std::exp(x[i]); });
        const auto softmax = [&](int64_t i) {
          const double p = std::exp(x[i]) / totals[i / n];
          return log ? std::log(p) : p;
        };
        const Tensor out = rig.Out(shape, dtype);
        rig.Run(kernels::Softmax{x, log, out});
        rig.Expect(out, Tabulate(x.elements(), softmax), log ? 1 : 0);

        const Input y = rig.View(out);
        const Input dy = rig.Random(shape, dtype);
        const Values sums = RowSums(shape, [&](int64_t i) { return log ? dy[i] : dy[i] * y[i]; });
        const auto gradient = [&](int64_t i) {
          return log ? dy[i] - std::exp(y[i]) * sums[i / n] : (dy[i] - sums[i / n]) * y[i];
        };
        const Tensor dx = rig.Out(shape, dtype);
        rig.Run(kernels::SoftmaxGrad{y, dy, log, dx});
        rig.Expect(dx, Tabulate(x.elements(), gradient), log ? 2 : 4.0 / (n + 1));
      }
    }
  }
}

TEST_CASE("softmax copes with large and masked scores") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    const Input x = rig.Make({3, 3}, dtype, {4096, -kInf, 4096, -kInf, -kInf, -kInf, 1, kNan, 2});
    const Tensor out = rig.Out({3, 3}, dtype);
    rig.Run(kernels::Softmax{x, false, out});
    rig.Expect(out, {0.5, 0, 0.5, kNan, kNan, kNan, kNan, kNan, kNan});
    rig.Run(kernels::Softmax{x, true, out});
    rig.Expect(out, {std::log(0.5), -kInf, std::log(0.5), kNan, kNan, kNan, kNan, kNan, kNan});
  }
}

void CheckNorm(Rig& rig, const Input& x, bool center, bool affine) {
  CAPTURE(center, affine);
  const kernels::NormArgs args = {.epsilon = 0.25, .center = center};
  const Shape& shape = x.shape();
  const int64_t n = shape[1];
  const DType dtype = x.dtype();
  const Input weight = affine ? rig.Random({n}, dtype) : Input{{}, Values(n, 1)};
  const Input bias = affine && center ? rig.Random({n}, dtype) : Input{{}, Values(n, 0)};
  const Values means = RowSums(shape, [&](int64_t i) { return center ? x[i] / n : 0; });
  const Values variances =
      RowSums(shape, [&](int64_t i) { return std::pow(x[i] - means[i / n], 2) / n; });
  const auto deviation = [&](int64_t i) { return std::sqrt(variances[i / n] + args.epsilon); };
  const auto unit = [&](int64_t i) { return (x[i] - means[i / n]) / deviation(i); };

  const Tensor out = rig.Out(shape, dtype);
  rig.Run(kernels::Norm{args, x, weight, bias, out});
  rig.Expect(
      out, Tabulate(x.elements(), [&](int64_t i) { return unit(i) * weight[i % n] + bias[i % n]; }),
      4);

  const Input dy = rig.Random(shape, dtype);
  const auto dunit = [&](int64_t i) { return dy[i] * weight[i % n]; };
  const Values by_mean = RowSums(shape, [&](int64_t i) { return center ? dunit(i) / n : 0; });
  const Values by_variance = RowSums(shape, [&](int64_t i) { return dunit(i) * unit(i) / n; });
  const auto gradient = [&](int64_t i) {
    return (dunit(i) - by_mean[i / n] - unit(i) * by_variance[i / n]) / deviation(i);
  };
  const Tensor dx = rig.Out(shape, dtype);
  rig.Run(kernels::NormGrad{args, x, weight, dy, dx});
  rig.Expect(dx, Tabulate(x.elements(), gradient), 4);

  Values expected(n, 0);
  for (int64_t i = 0; i < x.elements(); ++i) expected[i % n] += dy[i] * unit(i);
  const Tensor dweight = rig.Out({n}, dtype);
  rig.Run(kernels::NormWeightGrad{args, x, dy, dweight});
  rig.Expect(dweight, expected, 2 * std::sqrt(shape[0]));
}

TEST_CASE("layer norm, RMS norm and their gradients agree with their formulas") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    for (const Shape& shape : kShapes) {
      for (const bool center : {false, true}) {
        for (const bool affine : {false, true}) {
          CheckNorm(rig, rig.Random(shape, dtype), center, affine);
        }
      }
    }
  }
  CheckNorm(rig, rig.Random({131, 3}, DType::kF32), true, true);
}

TEST_CASE("layer norm keeps a small variance beside a large mean") {
  Rig rig = Rig::Each();
  const Values signs = Tabulate(64, [](int64_t i) { return i % 2 == 0 ? 1 : -1; });
  const Tensor out = rig.Out({1, 64}, DType::kF32);
  rig.Run(kernels::Norm{
      {},
      rig.Make({1, 64}, DType::kF32, Tabulate(64, [&](int64_t i) { return 16384 + signs[i]; })),
      {},
      {},
      out});
  rig.Expect(out, signs);
}

TEST_CASE("the gradient of cross-entropy knows its shard of the classes and ignored rows") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    for (const int64_t n : {0, 1, 67}) {
      const Input x = rig.Random({4, n}, dtype);
      const Input totals = rig.Make({4}, Widened(dtype), {3, 4, kNan, 2.5});
      const Input targets = rig.Make({4}, DType::kI64, {10, 76, -100, 3});
      const Input scales = rig.Make({4}, Widened(dtype), {0.5, -2, 0, 1});
      const auto gradient = [&](int64_t i) {
        const int64_t row = i / n;
        const double error = std::exp(x[i] - totals[row]) - (10 + i % n == targets[row]);
        return row == 2 ? 0 : error * scales[row];
      };
      const Tensor dx = rig.Out({4, n}, dtype);
      rig.Run(kernels::CrossEntropyGrad{x, totals, targets, scales, 10, dx});
      rig.Expect(dx, Tabulate(4 * n, gradient), 0.25);
    }
  }
}

}  // namespace
}  // namespace weft::testing
