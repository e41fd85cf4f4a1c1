#include <cmath>
#include <numbers>

#include "rig.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/combine.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/unary.h"
#include "weft/kernels/builtin/where.h"

namespace weft::testing {
namespace {

using kernels::BinaryFn;
using kernels::ReduceFn;
using kernels::UnaryFn;

double Cdf(double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; }
double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Cubic(double x) { return std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * std::pow(x, 3)); }

struct UnaryCase {
  UnaryFn fn;
  double (*expected)(double);
  double magnitude = 0;
};

const UnaryCase kUnaryCases[] = {
    {UnaryFn::kNeg, [](double x) { return -x; }},
    {UnaryFn::kAbs, [](double x) { return std::abs(x); }},
    {UnaryFn::kSign, [](double x) { return x > 0 ? 1.0 : (x < 0 ? -1.0 : 0.0); }},
    {UnaryFn::kRelu, [](double x) { return std::isnan(x) ? x : std::max(x, 0.0); }},
    {UnaryFn::kExp, [](double x) { return std::exp(x); }},
    {UnaryFn::kLog, [](double x) { return std::log(x); }},
    {UnaryFn::kSqrt, [](double x) { return std::sqrt(x); }},
    {UnaryFn::kRsqrt, [](double x) { return 1 / std::sqrt(x); }},
    {UnaryFn::kTanh, [](double x) { return std::tanh(x); }},
    {UnaryFn::kSigmoid, Sigmoid},
    {UnaryFn::kSin, [](double x) { return std::sin(x); }, 1},
    {UnaryFn::kCos, [](double x) { return std::cos(x); }, 1},
    {UnaryFn::kGelu, [](double x) { return x * Cdf(x); }, 1},
    {UnaryFn::kGeluTanh, [](double x) { return x * Sigmoid(Cubic(x)); }, 1},
    {UnaryFn::kSilu, [](double x) { return x * Sigmoid(x); }},
};

double BinaryAnswer(BinaryFn fn, double a, double b) {
  const bool nan = std::isnan(a) || std::isnan(b);
  switch (fn) {
    case BinaryFn::kAdd:
      return a + b;
    case BinaryFn::kSub:
      return a - b;
    case BinaryFn::kMul:
      return a * b;
    case BinaryFn::kMaximum:
      return nan ? kNan : std::max(a, b);
    case BinaryFn::kMinimum:
      return nan ? kNan : std::min(a, b);
    case BinaryFn::kPow:
      return std::pow(a, b);
    case BinaryFn::kDiv:
      return a / b;
    case BinaryFn::kGeluGrad:
      return b * (Cdf(a) + a * std::exp(-a * a / 2) / std::sqrt(2 * std::numbers::pi));
    case BinaryFn::kGeluTanhGrad: {
      const double slope = std::sqrt(8 / std::numbers::pi) * (1 + 3 * 0.044715 * a * a);
      return b * Sigmoid(Cubic(a)) * (1 + a * Sigmoid(-Cubic(a)) * slope);
    }
    case BinaryFn::kSiluGrad:
      return b * (Sigmoid(a) + a * Sigmoid(a) * Sigmoid(-a));
    case BinaryFn::kEq:
      return a == b;
    case BinaryFn::kNe:
      return a != b;
    case BinaryFn::kLt:
      return a < b;
    case BinaryFn::kLe:
      return a <= b;
    case BinaryFn::kGt:
      return a > b;
    case BinaryFn::kGe:
      break;
  }
  return a >= b;
}

bool IsGradient(BinaryFn fn) { return fn >= BinaryFn::kGeluGrad && fn <= BinaryFn::kSiluGrad; }

// Integer powers have a test of their own.
std::vector<BinaryFn> FunctionsOf(DType dtype) {
  std::vector<BinaryFn> fns;
  for (int i = 0; i <= static_cast<int>(BinaryFn::kGe); ++i) {
    const auto fn = static_cast<BinaryFn>(i);
    const bool for_all = fn <= (dtype == DType::kBool ? BinaryFn::kPow : BinaryFn::kMinimum);
    if (IsFloat(dtype) || for_all || kernels::IsComparison(fn)) fns.push_back(fn);
  }
  return fns;
}

void CheckBinary(Rig& rig, BinaryFn fn, const Input& a, const Input& b) {
  CAPTURE(fn);
  const Tensor out = rig.Out(a.shape(), kernels::IsComparison(fn) ? DType::kBool : a.dtype());
  rig.Run(kernels::Binary{fn, a, b, out});
  rig.Expect(out, Tabulate(a.elements(), [&](int64_t i) { return BinaryAnswer(fn, a[i], b[i]); }),
             IsGradient(fn) ? 4 : 0);
}

TEST_CASE("every unary function agrees with its formula") {
  Rig rig = Rig::Each();
  for (const DType dtype : kNumbers) {
    std::vector<Input> inputs = {rig.Random({0}, dtype), rig.Random({}, dtype),
                                 rig.Random({131}, dtype, -5, 5), rig.Random({37}, dtype, 0, 9, 1)};
    if (IsFloat(dtype)) {
      inputs.push_back(rig.Make({9}, dtype, {kNan, kInf, 0.0, -0.0, 1, 30, -30, 1e-4, -kInf}));
    }
    for (const UnaryCase& c : kUnaryCases) {
      if (!IsFloat(dtype) && c.fn > UnaryFn::kRelu) continue;
      CAPTURE(c.fn);
      for (const Input& x : inputs) {
        const Tensor out = rig.Out(x.shape(), dtype);
        rig.Run(kernels::Unary{c.fn, x, out});
        rig.Expect(out, Tabulate(x.elements(), [&](int64_t i) { return c.expected(x[i]); }),
                   c.magnitude);
      }
    }
  }
}

TEST_CASE("every binary function agrees with its formula") {
  Rig rig = Rig::Each();
  const Values special = {kNan, kInf, -kInf, 0, 1, -2, 0.5};
  for (const DType dtype : kAllDTypes) {
    for (const BinaryFn fn : FunctionsOf(dtype)) {
      for (const int64_t n : {0, 1, 131}) {
        CheckBinary(rig, fn, rig.Random({n}, dtype), rig.Random({n}, dtype));
      }
      if (!IsFloat(dtype) || IsGradient(fn)) continue;
      CheckBinary(rig, fn,
                  rig.Make({49}, dtype, Tabulate(49, [&](int64_t i) { return special[i / 7]; })),
                  rig.Make({49}, dtype, Tabulate(49, [&](int64_t i) { return special[i % 7]; })));
    }
  }
}

TEST_CASE("a scalar may stand on either side, and is rounded only for a comparison") {
  Rig rig = Rig::Each();
  for (const DType dtype : kAllDTypes) {
    const double number = IsFloat(dtype) ? 1.003 : IsInteger(dtype) ? 3 : 1;
    const Scalar scalar = IsFloat(dtype) ? Scalar(number) : Scalar(static_cast<int>(number));
    Values values = rig.Random({37}, dtype).values;
    values[5] = number;
    const Input x = rig.Make({37}, dtype, values);
    for (const BinaryFn fn : FunctionsOf(dtype)) {
      for (const bool first : {false, true}) {
        CAPTURE(dtype, fn, first);
        const double s = Rounded(number, kernels::IsComparison(fn) ? dtype : Widened(dtype));
        const auto answer = [&](int64_t i) {
          return first ? BinaryAnswer(fn, s, x[i]) : BinaryAnswer(fn, x[i], s);
        };
        const Tensor out = rig.Out({37}, kernels::IsComparison(fn) ? DType::kBool : dtype);
        rig.Run(kernels::BinaryScalar{fn, x, scalar, first, out});
        rig.Expect(out, Tabulate(37, answer), IsGradient(fn) ? 4 : 0);
      }
    }
  }
}

TEST_CASE("integers wrap around, stay exact, and have integer powers") {
  Rig rig = Rig::Each();
  const Tensor out = rig.Out({3}, DType::kI32);
  const Input ends = rig.Make({3}, DType::kI32, {2147483647, -2147483648.0, 65536});
  rig.Run(kernels::BinaryScalar{BinaryFn::kAdd, ends, 1, false, out});
  rig.Expect(out, {-2147483648.0, -2147483647, 65537});
  rig.Run(kernels::Binary{BinaryFn::kMul, ends, ends, out});
  rig.Expect(out, {1, 0, 0});
  rig.Run(kernels::Unary{UnaryFn::kAbs, ends, out});
  rig.Expect(out, ends.values);
  const Tensor below = rig.Out({3}, DType::kBool);
  rig.Run(kernels::BinaryScalar{BinaryFn::kLt, ends, int64_t{1} << 40, false, below});
  rig.Expect(below, {1, 1, 1});

  const int64_t odd = (int64_t{1} << 60) + 1;
  const Tensor large = rig.Out({1}, DType::kI64);
  rig.Run(kernels::Fill{odd, large});
  rig.Run(kernels::BinaryScalar{BinaryFn::kSub, large, odd - 3, false, large});
  rig.Expect(large, {3});

  for (const DType dtype : {DType::kI32, DType::kI64}) {
    const Tensor powers = rig.Out({8}, dtype);
    rig.Run(kernels::Binary{BinaryFn::kPow, rig.Make({8}, dtype, {3, -2, 0, 5, 1, -1, -1, 0}),
                            rig.Make({8}, dtype, {13, 5, 0, -1, -7, -3, -4, -1}), powers});
    rig.Expect(powers, {1594323, -32, 1, 0, 1, -1, 1, 0});
  }
}

TEST_CASE("maps follow strides, broadcast, and leave the rest of the memory alone") {
  Rig rig = Rig::Each();
  for (const DType dtype : kAllDTypes) {
    const Shape shape = {3, 5, 19};
    const Tensor inputs[] = {rig.Random(shape, dtype, -2, 2, 1),
                             rig.Random({19}, dtype),
                             rig.Random({3, 1, 1}, dtype),
                             rig.Random({}, dtype),
                             rig.Random({19, 3, 5}, dtype).Permute({1, 2, 0}),
                             rig.Random({3, 5, 32}, dtype).Narrow(2, 8, 19)};
    const Tensor mask = rig.Random({5, 19}, DType::kBool);
    const Values chosen = rig.Read(mask.Expand(shape));
    for (int i = 0; i < 6; ++i) {
      CAPTURE(i);
      const Tensor& a = inputs[i];
      const Tensor& b = inputs[(i + 1) % 6];
      const Values as = rig.Read(a.Expand(shape));
      const Values bs = rig.Read(b.Expand(shape));
      const Input whole = rig.Random({3, 5, 24}, dtype);
      rig.Run(kernels::Binary{BinaryFn::kMul, a, b, whole.Narrow(2, 0, 19)});
      rig.Expect(whole, Tabulate(whole.elements(), [&](int64_t e) {
                   const int64_t at = e / 24 * 19 + e % 24;
                   return e % 24 < 19 ? as[at] * bs[at] : whole[e];
                 }));
      const Tensor out = rig.Out({5, 19, 3}, dtype).Permute({2, 0, 1});
      rig.Run(kernels::Where{mask, a, b, out});
      rig.ExpectExactly(out, Tabulate(285, [&](int64_t e) { return chosen[e] ? as[e] : bs[e]; }));
      rig.Run(kernels::Copy{a, out});
      rig.ExpectExactly(out, as);
      rig.Run(kernels::Fill{2.75, out});
      rig.ExpectExactly(out, Values(285, 2.75));
    }
  }
}

TEST_CASE("a long map works in place, in eight dims too") {
  Rig rig = Rig::Each();
  const Input x = rig.Random({7, 10007}, DType::kF32);
  const Input y = rig.Random({10007}, DType::kF32);
  rig.Run(kernels::Binary{BinaryFn::kAdd, x, y, x});
  rig.Expect(x, Tabulate(x.elements(), [&](int64_t i) { return x[i] + y[i % 10007]; }));

  const Input deep =
      rig.View(rig.Random({2, 3, 2, 2, 3, 2, 2, 3}, DType::kF32).Permute({7, 6, 5, 4, 3, 2, 1, 0}));
  const Tensor out = rig.Out(deep.shape(), DType::kF32);
  rig.Run(kernels::Unary{UnaryFn::kNeg, deep, out});
  rig.Expect(out, Tabulate(deep.elements(), [&](int64_t i) { return -deep[i]; }));
}

TEST_CASE("copy converts between all dtypes") {
  Rig rig = Rig::Each();
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) {
      CAPTURE(from);
      const Input x = rig.Random({67}, from, -90, 90);
      const Tensor out = rig.Out({67}, to);
      rig.Run(kernels::Copy{x, out});
      rig.ExpectExactly(out, x.values);
    }
  }
  const Input edges = rig.Make({6}, DType::kF32, {kNan, -kInf, 1e30, 1 + 0x1p-8, 1 + 0x3p-8, -0.0});
  const std::pair<DType, Values> answers[] = {
      {DType::kBF16, {kNan, -kInf, 1e30, 1, 1 + 0x1p-6, 0}},
      {DType::kF16, {kNan, -kInf, kInf, 1 + 0x1p-8, 1 + 0x3p-8, 0}},
      {DType::kI32, {0, -2147483648.0, 2147483647, 1, 1, 0}},
      {DType::kBool, {1, 1, 1, 1, 1, 0}}};
  for (const auto& [to, expected] : answers) {
    const Tensor out = rig.Out({6}, to);
    rig.Run(kernels::Copy{edges, out});
    rig.ExpectExactly(out, expected);
  }
}

TEST_CASE("many boxes of any dtype are copied in one launch") {
  Rig rig = Rig::Each();
  std::vector<kernels::CopyPair> copies;
  for (const DType dtype : kAllDTypes) {
    copies.push_back({rig.Random({0, 3}, dtype), rig.Out({0, 3}, dtype)});
    copies.push_back({rig.Random({}, dtype), rig.Out({}, dtype)});
    copies.push_back({rig.Random({9001}, dtype), rig.Out({9001}, dtype)});
    copies.push_back({rig.Random({5, 7, 32}, dtype).Narrow(Box{{1, 2, 8}, {3, 4, 17}}),
                      rig.Out({3, 4, 17}, dtype, 1)});
    copies.push_back({rig.Random({6, 5}, dtype), rig.Out({5, 6}, dtype).Transpose(0, 1)});
  }
  rig.Run(kernels::CopyAll{{}});
  rig.Run(kernels::CopyAll{copies});
  if (rig.emulated() != nullptr) CHECK(rig.emulated()->launches() == 1);
  for (const auto& [from, to] : copies) rig.ExpectExactly(to, rig.Read(from));

  const Input x = rig.Random({11}, DType::kF32);
  const kernels::CopyPair one[] = {{x, rig.Out({11}, DType::kF32)}};
  rig.Run(kernels::CopyAll{one});
  rig.ExpectExactly(one[0].to, x.values);
}

TEST_CASE("parts combine from the left, with one rounding, into one of themselves") {
  Rig rig = Rig::Each();
  const std::pair<ReduceFn, BinaryFn> fns[] = {{ReduceFn::kSum, BinaryFn::kAdd},
                                               {ReduceFn::kMax, BinaryFn::kMaximum},
                                               {ReduceFn::kMin, BinaryFn::kMinimum}};
  for (const DType dtype : kAllDTypes) {
    for (const auto& [reduce, binary] : fns) {
      for (const auto& [count, n] : {std::pair{2, 0}, {1, 5}, {4, 67}, {2, 8209}}) {
        if (n > 100 && (dtype != DType::kF32 || reduce != ReduceFn::kSum)) continue;
        std::vector<Tensor> parts;
        Values expected;
        for (int p = 0; p < count; ++p) {
          Values values = rig.Random({n}, dtype).values;
          if (IsFloat(dtype) && n > p) values[p] = kNan;
          parts.push_back(rig.Make({n}, dtype, values, p));
          expected = p == 0 ? values : Tabulate(n, [&](int64_t i) {
            return Rounded(BinaryAnswer(binary, expected[i], values[i]), Widened(dtype));
          });
        }
        rig.Run(kernels::Combine{reduce, parts, parts.back()});
        rig.ExpectExactly(parts.back(), expected);
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing
