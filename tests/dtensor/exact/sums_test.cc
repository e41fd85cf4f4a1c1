// Exact mode at sizes where kernels cut their work up, and its accuracy.

#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "same_bits.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

// Normal numbers, each multiplied by e^(spread times another).
DTensor Scattered(World& world, const DeviceMesh& mesh, const Shape& shape,
                  const Placements& placements, double spread) {
  const DTensor digits = Randn(world, mesh, shape, placements);
  return digits * Exp(Randn(world, mesh, shape, placements) * spread);
}

double RelativeError(const Numbers& actual, const Numbers& expected) {
  double error = 0, size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

Numbers LargeSums(World& world, const DeviceMesh& mesh) {
  const DTensor x = Scattered(world, mesh, {3, 90, 700}, {Shard(1), Shard(2)}, 1).RequireGrad();
  const DTensor weight =
      Scattered(world, mesh, {300, 700}, {Replicate(), Shard(1)}, 1).RequireGrad();
  const DTensor gain = Randn(world, mesh, {700}, {Replicate(), Replicate()}).RequireGrad();
  const DTensor labels =
      Cast(Rand(world, mesh, {3, 90}, {Shard(1), Replicate()}) * 300, DType::kI64);
  const DTensor logits = (Linear(RmsNorm(x, gain), weight) / 30).Redistribute("b", Shard(2));
  const DTensor heads = Reshape(logits.Redistribute("b", Replicate()), {3, 90, 5, 60});
  const DTensor mixed =
      Attention(Unsqueeze(heads, 3), heads, Sin(heads), {.causal = true, .dropout = 0.1});
  const DTensor loss = CrossEntropy(logits, labels, {.dim = -1}) + Var(x) + Mean(mixed * mixed) +
                       Mean(Softmax(x, 1) * Cumsum(x, 2)) + Sum(Embedding(weight, labels)) / 1e4;
  loss.Backward();
  Numbers numbers;
  for (const DTensor& tensor : {loss, logits, mixed, x.grad(), weight.grad(), gain.grad()})
    Append(numbers, tensor);
  return numbers;
}

TEST_CASE("large sums have the same bits on every mesh only in exact mode", "[devices]") {
  const OnEachDevice each;
  CheckSameBitsOn({"a=1,b=1", "a=2,b=3", "a=7,b=1", "a=1,b=4"}, LargeSums);
  const Numbers ordinary = RunOn("a=1,b=1", LargeSums, /*exact=*/false);
  CHECK(!SameBits(RunOn("a=2,b=3", LargeSums, /*exact=*/false), ordinary));
  CHECK(RelativeError(RunOn("a=2,b=3", LargeSums), ordinary) < 1e-5);
}

TEST_CASE("exact products and sums are closer to f64 than ordinary ones") {
  const int64_t terms = GENERATE(64, 3000, 60000);
  const double spread = GENERATE(0.0, 2.0);
  // The terms of a product may also have scales that cancel between its factors.
  const double imbalance = GENERATE(0.0, 10.0);
  CAPTURE(terms, spread, imbalance);
  const auto in = [&](DType dtype, bool product) {
    return [=](World& world, const DeviceMesh& mesh) {
      const DTensor scales = Exp(Randn(world, mesh, {terms}, {Shard(0)}) * imbalance);
      const DTensor a =
          Cast(Scattered(world, mesh, {9, terms}, {Shard(1)}, spread) * scales, dtype);
      const DTensor b =
          Cast(Scattered(world, mesh, {9, terms}, {Shard(1)}, spread) / scales, dtype);
      return (product ? Linear(a, b) : Sum(a, {1})).ToVector<double>();
    };
  };
  for (const bool product : {true, false}) {
    const Numbers truth = RunOn("a=1", in(DType::kF64, product), /*exact=*/false);
    const double error = RelativeError(RunOn("a=2", in(DType::kF32, product)), truth);
    CHECK(error <= RelativeError(RunOn("a=1", in(DType::kF32, product), /*exact=*/false), truth));
    CHECK(error < 0x1p-24);
  }
}

TEST_CASE("NaN and infinity reach only the results that they reach on one device", "[devices]") {
  const OnEachDevice each;
  constexpr float kInf = INFINITY;
  const auto program = [](World& world, const DeviceMesh& mesh) {
    const DTensor a = FromVector<float>(
        world, mesh, {6, 3}, {Shard(1)},
        {1, 2, 3, kInf, 1, 1, kInf, 1, -kInf, 1, NAN, 1, 3e38, 3e38, 1, 1e-44, 0, 1e-44});
    const DTensor b =
        FromVector<float>(world, mesh, {3, 3}, {Shard(0)}, {1, 0, -2, 1, 0, -kInf, 2, 0, 0});
    Numbers numbers;
    for (const DTensor& y : {Matmul(a, b), Sum(a, {1}), LogSumExp(a, {1}), Norm(a, 2, {1})})
      Append(numbers, y);
    return numbers;
  };
  CheckSameBitsOn({"a=1", "a=2", "a=5"}, program);
  const Numbers exact = RunOn("a=3", program), ordinary = RunOn("a=1", program, /*exact=*/false);
  for (size_t i = 0; i < ordinary.size(); ++i) {
    CAPTURE(i, exact[i], ordinary[i]);
    CHECK((std::isnan(ordinary[i])
               ? std::isnan(exact[i])
               : exact[i] == ordinary[i] || std::abs(exact[i] / ordinary[i] - 1) < 1e-6));
  }
}

TEST_CASE("a move that only some meshes make does not regroup a gradient's sum") {
  CheckSameBitsOn({"a=1", "a=2", "a=3"}, [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Randn(world, mesh, {50}, {Shard(0)}).RequireGrad();
    const DTensor moved = mesh.size() > 1 ? x.Redistribute({Replicate()}) : x;
    const DTensor inner = Sin(moved) + Exp(moved);
    Sum(inner + Tanh(x)).Backward();
    return x.grad().ToVector<double>();
  });
}

TEST_CASE("the parts of a pending sum that is given add up in any order") {
  const auto in_order = [](std::vector<float> parts) {
    return RunOn("a=3", [=](World& world, const DeviceMesh& mesh) {
      const Tensor own = Tensor::Full(world.device(), {}, parts[world.rank()], DType::kF32);
      return Numbers{DTensor::FromLocal(world, own, mesh, {}, {Partial()}).Item()};
    });
  };
  CHECK(in_order({1e8, 1, -1e8}) == Numbers{1});
  CHECK(in_order({1, -1e8, 1e8}) == Numbers{1});
  CheckSameBitsOn({"a=1", "a=3", "a=7"}, [](World& world, const DeviceMesh& mesh) {
    return Randn(world, mesh, {50}, {Shard(0)})
        .Redistribute({Partial(ReduceOp::kAvg)})
        .ToVector<double>();
  });
}

// Its rule lets ranks add their own columns, and it says nothing of exact mode.
struct OwnRowSum {
  static constexpr std::string_view kName = "own_row_sum";
  Rule MakeRule(Specs) const { return Rule("rc->r").Reduces("c"); }
  void Run(const Shards& shards) const {
    const std::vector<float> x = shards.in(0).ToVector<float>();
    std::vector<float> sums(shards.out().elements());
    for (size_t i = 0; i < x.size(); ++i) sums[i / shards.in(0).size(1)] += x[i];
    shards.device().Upload(sums.data(), shards.out().data(), shards.out().bytes());
  }
};

TEST_CASE("an op of one's own is exact with no change") {
  CheckSameBitsOn({"a=1,b=1", "a=2,b=3"}, [](World& world, const DeviceMesh& mesh) {
    return Apply(OwnRowSum{}, Randn(world, mesh, {5, 99}, {Shard(0), Shard(1)})).ToVector<double>();
  });
}

TEST_CASE("what cannot be exact is refused by name") {
  RunOn("a=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Randn(world, mesh, {4, 4}, {Shard(0)}), wide = Cast(x, DType::kF64);
    ExpectError([&] { Matmul(wide, wide); }, {"matmul", "exact mode", "f64"});
    const DTensor many =
        Expand(Full(world, Spec(mesh, {}, {Replicate()}, DType::kF64), 1), {1 << 25});
    ExpectError([&] { Sum(many); }, {"sum", "exact mode", "33554432"});

    const auto total = [](const DTensors& in) { return DTensors{Sum(in[0])}; };
    ExpectError([&] { LocalMap(total, {x}, {Spec(mesh, {}, {Partial()})}); },
                {"local_map", "exact mode"});
    const DTensor weight = Randn(world, mesh, {4}, {Replicate()}).RequireGrad();
    ExpectError([&] { weight.ToLocal({Partial()}); }, {"to_local", "exact mode"});
    const DTensor scaled = LocalMap([](const DTensors& in) { return DTensors{in[0] * in[1]}; },
                                    {x, weight}, {x.spec()})[0];
    ExpectError([&] { Sum(scaled).Backward(); }, {"local_map", "exact mode"});
    return Numbers();
  });
}

}  // namespace
}  // namespace weft::testing
