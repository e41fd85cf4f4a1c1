#include "weft/kernels/builtin/special.h"

#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "rig.h"
#include "weft/kernels/builtin/floor_division.h"

namespace weft::testing {
namespace {

using kernels::SpecialFn;

// It is worked out in long double, whose range and digits make the plain formulas good enough.
double SpecialAnswer(SpecialFn fn, long double x, double beta, double threshold) {
  const long double z = beta * x;
  const long double answers[] = {std::log1p(x),
                                 std::expm1(x),
                                 std::erf(x),
                                 std::floor(x),
                                 std::nearbyint(x),
                                 z > threshold ? x : std::log1p(std::exp(z)) / beta,
                                 z > threshold ? 1 : 1 / (1 + std::exp(-z))};
  return static_cast<double>(answers[static_cast<int>(fn)]);
}

TEST_CASE("every special function is accurate from tiny to huge inputs") {
  Rig rig = Rig::Each();
  Values sweep = {kNan, kInf, -kInf, 0, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 88, 8388609, -4194304.5};
  for (int power = -120; power <= 120; ++power) {
    for (const double digits : {1.0, -1.0, 1.37, -1.81}) sweep.push_back(std::ldexp(digits, power));
  }
  for (const DType dtype : kFloats) {
    for (const Input& x : {rig.Random({0}, dtype), rig.Random({131}, dtype, -9, 9, 1),
                           rig.Make({std::ssize(sweep)}, dtype, sweep)}) {
      for (int i = 0; i <= static_cast<int>(SpecialFn::kSoftplusSlope); ++i) {
        for (const auto& [beta, threshold] : {std::pair{1.0, 20.0}, {-0.5, 1.0}, {2.0, 5000.0}}) {
          const auto fn = static_cast<SpecialFn>(i);
          CAPTURE(dtype, fn, beta);
          const Tensor out = rig.Out(x.shape(), dtype);
          rig.Run(kernels::Special{fn, x, out, beta, threshold});
          const Values expected = Tabulate(x.elements(), [&, b = beta, t = threshold](int64_t j) {
            return SpecialAnswer(fn, x[j], b, t);
          });
          if (fn == SpecialFn::kFloor || fn == SpecialFn::kRound) {
            rig.ExpectExactly(out, expected);
          } else {
            rig.Expect(out, expected);
          }
        }
      }
    }
  }
}

TEST_CASE("floor division and its remainder round down for every pair of signs") {
  Rig rig = Rig::Each();
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kI32, DType::kI64}) {
    const double unit = IsFloat(dtype) ? 0.25 : 1;
    const Input a = rig.Make({37}, dtype, Tabulate(37, [&](int64_t i) { return (i - 18) * unit; }));
    const Input b = rig.Make({6, 1}, dtype, {-7 * unit, -2, -1, 1, 3 * unit, 40});
    const auto quotient = [&](int64_t i) { return std::floor(a[i % 37] / b[i / 37]); };
    const Tensor out = rig.Out({6, 37}, dtype);
    rig.Run(kernels::FloorDivision{/*remainder=*/false, a, b, out});
    rig.Expect(out, Tabulate(out.elements(), quotient));
    rig.Run(kernels::FloorDivision{/*remainder=*/true, a, b, out});
    rig.Expect(out, Tabulate(out.elements(),
                             [&](int64_t i) { return a[i % 37] - quotient(i) * b[i / 37]; }));
  }
}

TEST_CASE("an integer divisor of zero is an error") {
  Rig rig = Rig::Each();
  const Input x = rig.Make({3}, DType::kI32, {4, 0, 1});
  const auto divide = [&] {
    rig.Run(kernels::FloorDivision{/*remainder=*/true, x, x, rig.Out({3}, DType::kI32)});
    rig.Synchronize();
  };
  CHECK_THROWS_WITH(divide(), "remainder: an integer is divided by 0");
}

}  // namespace
}  // namespace weft::testing
