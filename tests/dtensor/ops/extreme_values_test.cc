// Inputs on which the obvious formula overflows, cancels or divides by zero, and bad arguments.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

#include "run_case.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

using Numbers = std::vector<double>;
using MakeVector = std::function<DTensor(const Numbers&, DType)>;

// Runs `program` on one, two and five ranks, with a function that splits a vector over them.
void WithSplitVectors(const std::function<void(const MakeVector&)>& program) {
  const DeviceKind device = EachDevice();
  for (const int ranks : {1, 2, 5}) {
    const DeviceMesh mesh({{"x", ranks}});
    OnMesh(mesh, device, [&](World& world) {
      program([&](const Numbers& values, DType dtype) {
        return Place(world, {{std::ssize(values)}, dtype, values}, mesh, {Shard(0)});
      });
    });
  }
}

// Each element must be right relative to its own size, however small that is.
void ExpectDigits(const DTensor& tensor, const Numbers& expected,
                  std::source_location where = std::source_location::current()) {
  const Numbers actual = Read(tensor).values;
  const double tolerance = tensor.dtype() == DType::kF32 ? 1e-6 : 1e-14;
  ExpectEq(actual.size(), expected.size(), where);
  for (size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i], b = expected[i];
    Expect(a == b || (std::isfinite(b) && std::abs(a - b) <= tolerance * std::abs(b)),
           fmt::format("element {} is {}, not {}", i, a, b), where);
  }
}

TEST_CASE("log1p, expm1 and softplus keep their digits for tiny and huge inputs") {
  WithSplitVectors([](const MakeVector& vector) {
    constexpr double kEndless = std::numeric_limits<double>::infinity();
    for (const DType dtype : {DType::kF32, DType::kF64}) {
      ExpectDigits(Log1p(vector({1e-20, -1e-20, -1}, dtype)), {1e-20, -1e-20, -kEndless});
      ExpectDigits(Expm1(vector({1e-20, -1e-20, -1e30}, dtype)), {1e-20, -1e-20, -1});
      const DTensor x = vector({-60, 0, 1e30, -1e30}, dtype).RequireGrad();
      const DTensor y = Softplus(x, 1, kEndless);
      Sum(y).Backward();
      ExpectDigits(y, {std::exp(-60.0), std::log(2.0), 1e30, 0});
      ExpectDigits(x.grad(), {std::exp(-60.0), 0.5, 1, 0});
    }
  });
}

TEST_CASE("the binary loss keeps its digits for confident logits") {
  WithSplitVectors([](const MakeVector& vector) {
    const DTensor x = vector({60, -60, 1e30, -1e30, 0}, DType::kF32).RequireGrad();
    const DTensor losses = BinaryCrossEntropyWithLogits(x, vector({1, 0, 0, 1, 1}, DType::kF32),
                                                        {.reduction = Reduction::kNone});
    Sum(losses).Backward();
    const double tiny = std::exp(-60.0);
    ExpectDigits(losses, {tiny, tiny, 1e30, 1e30, std::log(2.0)});
    ExpectDigits(x.grad(), {-tiny, tiny, 1, -1, -0.5});
  });
}

TEST_CASE("products have exact gradients at one zero and at two") {
  WithSplitVectors([](const MakeVector& vector) {
    const auto gradient = [&](const Numbers& values, bool running) {
      const DTensor x = vector(values, DType::kF64).RequireGrad();
      (running ? Sum(Cumprod(x, 0)) : Prod(x)).Backward();
      return x.grad();
    };
    ExpectDigits(gradient({2, 0, 3, 5}, /*running=*/false), {0, 30, 0, 0});
    ExpectDigits(gradient({2, 0, 3, 0}, /*running=*/false), {0, 0, 0, 0});
    // The sum is a + ab + abc + abcd.
    ExpectDigits(gradient({2, 0, 3, 5}, /*running=*/true), {1, 38, 0, 0});
    ExpectDigits(gradient({2, 0, 3, 0}, /*running=*/true), {1, 8, 0, 0});
  });
}

TEST_CASE("a shard whose own product overflows does not spoil the whole") {
  WithSplitVectors([](const MakeVector& vector) {
    ExpectDigits(Prod(vector({0x1p-900, 0x1p-900, 0x1p900, 0x1.8p901}, DType::kF64)), {3});
    Numbers values(20, 1e200);
    values[0] = 0;
    ExpectDigits(Prod(vector(values, DType::kF64)), {0});
    ExpectDigits(Cumprod(vector(values, DType::kF64), 0), Numbers(20, 0));
  });
}

TEST_CASE("halves round to even, and division rounds down") {
  WithSplitVectors([](const MakeVector& vector) {
    for (const DType dtype : {DType::kF32, DType::kF64, DType::kBF16}) {
      ExpectDigits(Round(vector({-2.5, -1.5, 0.5, 1.5, 2.5}, dtype)), {-2, -2, 0, 2, 2});
    }
    const DTensor a = vector({7, -7, 7, -7, -0x1p31}, DType::kI32);
    const DTensor b = vector({2, 2, -2, -2, -1}, DType::kI32);
    ExpectDigits(FloorDivide(a, b), {3, -4, -4, 3, -0x1p31});
    ExpectDigits(Remainder(a, b), {1, 1, -1, -1, 0});
    // The double nearest to 0.1 is above it, though 1 / 0.1 rounds to 10.
    ExpectDigits(FloorDivide(vector({1}, DType::kF64), 0.1), {9});
  });
}

TEST_CASE("a bad argument is refused with its value") {
  WithSplitVectors([](const MakeVector& vector) {
    const DTensor x = vector({1, 2}, DType::kF16), ids = vector({0, 1}, DType::kI32);
    const DTensor longer = vector({1, 2, 3}, DType::kF16), mask = x > 1;
    ExpectError([&] { Softplus(x, 0); }, {"softplus", "beta", "is 0"});
    ExpectError([&] { Floor(mask); }, {"floor", "bool"});
    ExpectError([&] { Remainder(ids, 0); }, {"remainder", "i32[2]", "by 0"});
    ExpectError([&] { FloorDivide(ids, int64_t{1} << 32); }, {"4294967296", "i32"});
    ExpectError([&] { MaskedFill(x, mask, -1e9); }, {"masked_fill", "-1000000000", "f16"});
    ExpectError([&] { MaskedFill(x, x, 0); }, {"masked_fill", "bool", "f16[2]"});
    ExpectError([&] { MaskedFill(longer, mask, 0); }, {"masked_fill", "bool[2]", "f16[3]"});
    ExpectError([&] { OneHot(ids, -1); }, {"one_hot", "classes", "-1"});
    ExpectError([&] { OneHot(x, 3); }, {"one_hot", "i64", "f16[2]"});
    ExpectError([&] { Bincount(ids, 2, longer); }, {"bincount", "one weight for each"});
    ExpectError([&] { Flip(x, {0, -1}); }, {"flip", "twice"});
    ExpectError([&] { Roll(x, {1, 2}, {0}); }, {"roll", "[1,2]", "[0]"});
    ExpectError([&] { Repeat(x, {-1}); }, {"repeat", "[-1]"});
    ExpectError([&] { Repeat(x, {int64_t{1} << 62, 4}); }, {"repeat", "2^56"});
    ExpectError([&] { BinaryCrossEntropyWithLogits(x, ids); }, {"floats", "i32[2]"});
    ExpectError([&] { BinaryCrossEntropyWithLogits(x, x, {.pos_weight = longer}); },
                {"pos_weight", "f16[3]"});
    ExpectError([&] { CrossEntropy(x, Select(ids, 0, 0), {.label_smoothing = 1.5}); },
                {"label_smoothing", "1.5"});
  });
}

TEST_CASE("a value that cannot be counted or divided by ends the run with its cause") {
  const DeviceKind device = EachDevice();
  const DeviceMesh mesh({{"x", 2}});
  const auto run = [&](double value, DTensor (*op)(const DTensor&)) {
    OnMesh(mesh, device, [&](World& world) {
      Read(op(Place(world, {{3}, DType::kI64, {1, 2, value}}, mesh, {Shard(0)})));
    });
  };
  for (const int value : {4, -3}) {
    const std::string index = fmt::format("index {} ", value);
    ExpectError([&] { run(value, [](const DTensor& x) { return OneHot(x, 4); }); },
                {"one_hot", index});
    ExpectError([&] { run(value, [](const DTensor& x) { return Bincount(x, 4); }); },
                {"bincount", index});
  }
  ExpectError([&] { run(0, [](const DTensor& x) { return FloorDivide(6, x); }); },
              {"floor_divide", "divided by 0"});
}

}  // namespace
}  // namespace weft::testing
