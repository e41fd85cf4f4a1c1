#include "weft/kernels/builtin/running_product.h"

#include <cmath>

#include "rig.h"

namespace weft::testing {
namespace {

using kernels::ProductResult;

// Empty and short lines, and lines of several segments.
const Shape kProductShapes[] = {{0, 3, 1}, {2, 0, 3}, {1, 1, 1}, {2, 5, 19}, {2, 601, 2}};

// Factors whose products stay near 1, and one zero. They are powers of 2, so products are exact.
Input FactorsOf(Rig& rig, const Shape& shape, DType dtype) {
  const Values cycle = IsFloat(dtype) ? Values{2, -1, 0.5, 0.25, 1, -4, -1} : Values{1, -1, -1};
  return rig.Make(shape, dtype, Tabulate(shape.product(), [&](int64_t i) {
                    if (i == shape.product() / 3) return 0.0;
                    return i == 1 ? 8 : cycle[i / shape[2] % cycle.size()];
                  }));
}

struct Walked {
  Values inclusive, exclusive, last;
};

// `addends` is empty if there are none.
Walked Walk(const Input& x, const Values& addends, bool reverse) {
  const int64_t n = x.size(1), inner = x.size(2);
  Walked walked = {x.values, x.values};
  for (int64_t line = 0; line < x.size(0) * inner; ++line) {
    double y = addends.empty() ? 1 : 0;
    for (int64_t i = 0; i < n; ++i) {
      const int64_t at = (line / inner * n + (reverse ? n - 1 - i : i)) * inner + line % inner;
      walked.exclusive[at] = y + (addends.empty() ? 0 : addends[at]);
      y = walked.inclusive[at] = walked.exclusive[at] * x[at];
    }
    walked.last.push_back(y);
  }
  return walked;
}

TEST_CASE("running products go from either end") {
  Rig rig = Rig::Each();
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kI64}) {
    for (const Shape& shape : kProductShapes) {
      for (const bool reverse : {false, true}) {
        CAPTURE(dtype, shape[1], reverse);
        const Input x = FactorsOf(rig, shape, dtype);
        const auto run = [&](ProductResult result, const Shape& to) {
          Tensor out = rig.Out(to, dtype);
          rig.Run(kernels::RunningProduct{x, {}, {}, {}, reverse, result, out});
          return out;
        };
        const Walked expected = Walk(x, {}, reverse);
        rig.Expect(run(ProductResult::kInclusive, shape), expected.inclusive);
        rig.Expect(run(ProductResult::kExclusive, shape), expected.exclusive);
        rig.Expect(run(ProductResult::kLast, shape.With(1, 1)), expected.last);
      }
    }
  }
}

TEST_CASE("a recurrence with addends and weights goes on from the summaries of earlier parts") {
  Rig rig = Rig::Each();
  constexpr int64_t kPart = 300, kInner = 2;
  const Shape shape = {1, 3 * kPart, kInner};
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    // With quarters for addends and weights, every result is exact.
    const auto quarters = [&](int64_t period) {
      return rig.Make(shape, dtype,
                      Tabulate(shape.product(), [&](int64_t i) { return (i % period - 2) / 4.0; }));
    };
    const Input x = FactorsOf(rig, shape, dtype), addends = quarters(11), weights = quarters(5);
    const int64_t words = kernels::SummaryWords(dtype, /*has_addends=*/true);
    for (const bool reverse : {false, true}) {
      const auto part = [&](const Tensor& whole, int64_t i) {
        return whole.Narrow(1, i * kPart, kPart);
      };
      const Tensor carried = rig.Out({1, 2 * words, kInner}, kernels::SummaryDType(dtype));
      for (const int64_t i : {0, 1}) {
        const int64_t earlier = reverse ? i + 1 : i;
        rig.Run(kernels::RunningProduct{part(x, earlier),
                                        part(addends, earlier),
                                        {},
                                        {},
                                        reverse,
                                        ProductResult::kSummary,
                                        carried.Narrow(1, i * words, words)});
      }
      const int64_t own = reverse ? 0 : 2, first = own * kPart * kInner;
      const Tensor out = rig.Out({1, kPart, kInner}, dtype);
      rig.Run(kernels::RunningProduct{part(x, own), part(addends, own), part(weights, own), carried,
                                      reverse, ProductResult::kExclusive, out});
      const Values expected = Walk(x, addends.values, reverse).exclusive;
      rig.Expect(out, Tabulate(out.elements(), [&](int64_t i) {
                   return expected[first + i] * weights[first + i];
                 }));
    }
  }
}

}  // namespace
}  // namespace weft::testing
