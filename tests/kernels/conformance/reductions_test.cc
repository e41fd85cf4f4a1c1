#include <algorithm>
#include <cmath>
#include <numeric>

#include "rig.h"
#include "weft/kernels/builtin/cumsum.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/builtin/sort.h"

namespace weft::testing {
namespace {

using kernels::ReduceFn;

// Empty, single, short rows, a row of several warps, and columns in one and in several segments.
const Shape kShapes[] = {{0, 3, 1},  {2, 0, 1},    {2, 0, 3},  {2, 3, 0},  {1, 1, 1},
                         {5, 37, 1}, {1, 1031, 1}, {2, 5, 19}, {2, 131, 2}};

// fn(the line of x along the middle dim) for each output.
Values EachLine(const Input& x, const std::function<double(const Values&)>& fn) {
  const int64_t n = x.size(1);
  const int64_t inner = x.size(2);
  return Tabulate(x.size(0) * inner, [&](int64_t o) {
    return fn(Tabulate(n, [&](int64_t j) { return x[(o / inner * n + j) * inner + o % inner]; }));
  });
}

int64_t FirstExtreme(ReduceFn fn, const Values& line) {
  const auto nan = std::ranges::find_if(line, [](double v) { return std::isnan(v); });
  if (nan != line.end()) return nan - line.begin();
  return (fn == ReduceFn::kMax ? std::ranges::max_element(line) : std::ranges::min_element(line)) -
         line.begin();
}

double Answer(ReduceFn fn, DType dtype, const Values& line) {
  if (fn == ReduceFn::kMax || fn == ReduceFn::kMin) {
    if (!line.empty()) return line[FirstExtreme(fn, line)];
    if (dtype == DType::kBool) return fn == ReduceFn::kMin;
    const double end = IsFloat(dtype) ? kInf : dtype == DType::kI32 ? 0x1p31 : 0x1p63;
    // The largest i64 is no double, so the test of empty reductions looks at it.
    return fn == ReduceFn::kMax ? -end : end - 1;
  }
  long double sum = 0;
  for (const long double v : line) {
    sum += fn == ReduceFn::kSum ? v : fn == ReduceFn::kSumSquares ? v * v : std::exp(v);
  }
  return static_cast<double>(fn == ReduceFn::kLogSumExp ? std::log(sum) : sum);
}

void CheckReduce(Rig& rig, ReduceFn fn, const Input& x, DType to) {
  CAPTURE(fn, x.shape(), x.dtype());
  const bool sums = fn == ReduceFn::kSum || fn == ReduceFn::kSumSquares;
  const double scale = sums && IsFloat(to) ? 0.3 : 1;
  const Tensor out = rig.Out({x.size(0), x.size(2)}, to);
  rig.Run(kernels::Reduce{fn, x, scale, out});
  const Values expected = EachLine(x, [&](const Values& l) { return Answer(fn, to, l) * scale; });
  if (to == DType::kI64) {
    CHECK(rig.Read(out) == expected);
  } else {
    rig.Expect(out, expected, fn == ReduceFn::kSum ? std::sqrt(x.size(1)) : 1);
  }
}

void CheckArgReduce(Rig& rig, ReduceFn fn, const Input& x) {
  CAPTURE(fn, x.shape(), x.dtype());
  const Tensor values = rig.Out({x.size(0), x.size(2)}, x.dtype());
  const Tensor indices = rig.Out(values.shape(), DType::kI64);
  rig.Run(kernels::ArgReduce{fn, x, 100, values, indices});
  CHECK(rig.Read(indices) == EachLine(x, [&](const Values& line) {
          return line.empty() ? 0x1p63 : 100.0 + FirstExtreme(fn, line);
        }));
  if (x.size(1) == 0 && x.dtype() == DType::kI64) return;
  rig.ExpectExactly(values, EachLine(x, [&](const Values& l) { return Answer(fn, x.dtype(), l); }));
}

void CheckAll(Rig& rig, const Input& x) {
  const DType dtype = x.dtype();
  for (const ReduceFn fn : {ReduceFn::kMax, ReduceFn::kMin}) {
    CheckReduce(rig, fn, x, dtype);
    CheckArgReduce(rig, fn, x);
  }
  if (dtype != DType::kBool) CheckReduce(rig, ReduceFn::kSum, x, dtype);
  if (!IsFloat(dtype)) return;
  CheckReduce(rig, ReduceFn::kSumSquares, x, Widened(dtype));
  CheckReduce(rig, ReduceFn::kLogSumExp, x, Widened(dtype));
}

TEST_CASE("reductions agree with plain loops, and ties go to the first") {
  Rig rig = Rig::Each();
  for (const DType dtype : kAllDTypes) {
    for (const Shape& shape : kShapes) CheckAll(rig, rig.Random(shape, dtype));
  }
  CheckAll(rig, rig.Random({2, 16411, 1}, DType::kF32));
}

TEST_CASE("reductions pass NaN on and cope with infinities and large values") {
  Rig rig = Rig::Each();
  const Values rows = {1,     kNan,  3, kNan, kInf, 2,   kInf, 0,   -kInf, -kInf,
                       -kInf, -kInf, 1, kInf, kNan, 0.5, 900,  901, -kInf, 899};
  for (const DType dtype : kFloats) {
    CheckAll(rig, rig.Make({5, 4, 1}, dtype, rows));
    CheckAll(rig, rig.Make({1, 4, 5}, dtype, rows));
    Values wide = rig.Random({67}, dtype).values;
    wide[41] = wide[66] = kNan;
    CheckAll(rig, rig.Make({1, 67, 1}, dtype, wide));
  }
}

TEST_CASE("the smallest of no i64s is the largest i64") {
  Rig rig = Rig::Each();
  const Tensor values = rig.Out({1, 1}, DType::kI64);
  const Tensor indices = rig.Out({1, 1}, DType::kI64);
  rig.Run(kernels::ArgReduce{ReduceFn::kMin, rig.Out({1, 0, 1}, DType::kI64), 7, values, indices});
  CHECK(values.ToVector<int64_t>()[0] == INT64_MAX);
  CHECK(indices.ToVector<int64_t>()[0] == INT64_MAX);
}

TEST_CASE("long sums stay accurate") {
  Rig rig = Rig::Each();
  // Added one by one in f32, these are wrong in the third digit.
  constexpr int64_t kCount = 300000;
  const Input x = rig.Make({kCount}, DType::kF32, Values(kCount, 0.1));
  for (const int64_t inner : {1, 3}) {
    const Tensor out = rig.Out({1, inner}, DType::kF32);
    rig.Run(kernels::Reduce{ReduceFn::kSum, x.Reshape({1, kCount / inner, inner}), 1, out});
    rig.Expect(out, Values(inner, x[0] * kCount / static_cast<double>(inner)));
  }
  const Tensor running = rig.Out({1, 20000, 1}, DType::kF32);
  rig.Run(kernels::Cumsum{x.Narrow(0, 0, 20000).Reshape(running.shape()), false, running});
  rig.Expect(running, Tabulate(20000, [&](int64_t i) { return x[0] * (i + 1); }));
}

TEST_CASE("cumsum runs from either end") {
  Rig rig = Rig::Each();
  for (const DType dtype : kNumbers) {
    for (const Shape& shape : kShapes) {
      for (const bool reverse : {false, true}) {
        const Input x = rig.Random(shape, dtype);
        const int64_t count = x.elements();
        Values expected = x.values;
        for (int64_t step = 0; step < count; ++step) {
          const int64_t i = reverse ? count - 1 - step : step;
          const bool starts = step / shape[2] % shape[1] == 0;
          if (!starts) expected[i] += expected[reverse ? i + shape[2] : i - shape[2]];
        }
        const Tensor out = rig.Out(shape, dtype);
        rig.Run(kernels::Cumsum{x, reverse, out});
        rig.Expect(out, expected, 2 * std::sqrt(shape[1]));
      }
    }
  }
}

TEST_CASE("sorting is stable, with NaN largest and both zeros equal") {
  Rig rig = Rig::Each();
  for (const DType dtype : kAllDTypes) {
    std::vector<Input> inputs = {rig.Random({0, 4}, dtype), rig.Random({2, 0}, dtype),
                                 rig.Random({1, 257}, dtype), rig.Random({5, 37}, dtype)};
    if (IsFloat(dtype)) {
      inputs.push_back(rig.Make({1, 9}, dtype, {0.0, kNan, -0.0, -kInf, -kNan, kInf, 0.0, -1, 1}));
    }
    for (const Input& x : inputs) {
      const int64_t n = x.size(1);
      for (const auto& [descending, k] : {std::pair{false, n}, {true, n}, {true, n / 3}}) {
        Values values, indices;
        for (int64_t row = 0; row < x.size(0); ++row) {
          std::vector<int64_t> order(n);
          std::iota(order.begin(), order.end(), 0);
          std::stable_sort(order.begin(), order.end(),
                           [&, down = descending](int64_t i, int64_t j) {
                             const double a = x[row * n + (down ? j : i)];
                             const double b = x[row * n + (down ? i : j)];
                             return a < b || (std::isnan(b) && !std::isnan(a));
                           });
          for (int64_t j = 0; j < k; ++j) {
            indices.push_back(order[j]);
            values.push_back(x[row * n + order[j]]);
          }
        }
        const Tensor sorted = rig.Out({x.size(0), k}, dtype);
        const Tensor positions = rig.Out({x.size(0), k}, DType::kI64);
        rig.Run(kernels::Sort{x, descending, sorted, positions});
        rig.ExpectExactly(sorted, values);
        rig.ExpectExactly(positions, indices);
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing
