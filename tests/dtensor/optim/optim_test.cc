#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/comm/launch.h"
#include "weft/dtensor/optim/clipping.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/optim/rate_schedule.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using testing::Expect;
using testing::ExpectEq;
using testing::ExpectError;
using Values = std::vector<double>;

void OnRanks(int ranks, const std::function<void(World&)>& program) {
  Launch({.ranks = ranks, .device = testing::TestDevice(), .threads = 1, .strict = true}, program);
}

DTensor Vector(World& world, const DeviceMesh& mesh, std::string_view placements,
               const Values& values, DType dtype = DType::kF64) {
  const Tensor whole = Tensor::FromVector(world.device(), values, {std::ssize(values)});
  return DTensor::Distribute(world, whole.Cast(dtype), mesh, ParsePlacements(placements));
}

// A parameter of zeros that has this gradient.
DTensor WithGrad(World& world, const DeviceMesh& mesh, std::string_view placements,
                 const Values& grad) {
  const DTensor parameter = Vector(world, mesh, placements, Values(grad.size())).RequireGrad();
  parameter.SetGrad(Vector(world, mesh, placements, grad));
  return parameter;
}

void ExpectNear(const DTensor& tensor, const Values& expected, double tolerance = 1e-12) {
  const Values actual = tensor.ToVector<double>();
  ExpectEq(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    Expect(std::abs(actual[i] - expected[i]) <= tolerance,
           fmt::format("element {} is {}, not {}", i, actual[i], expected[i]));
  }
}

Values GradAt(int step) { return {0.5 * step, -1, 0.25, 3.0 / step, 0}; }

TEST_CASE("AdamW follows the paper's recurrence in every layout", "[devices]") {
  const testing::OnEachDevice each_device;
  OnRanks(4, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}, {"tp", 2}};
    for (const char* placements : {"R,R", "S0,R", "S0,S0", "S0@1,S0@0"}) {
      Values w = {1, -2, 3, 0, 5}, m(5), v(5);
      const DTensor parameter = Vector(world, mesh, placements, w).RequireGrad();
      AdamW optimizer({{"w", parameter}}, {.rate = 0.1, .weight_decay = 0.3});
      for (int step = 1; step <= 3; ++step) {
        const Values g = GradAt(step);
        parameter.SetGrad(Vector(world, mesh, placements, g));
        optimizer.Step();
        for (size_t i = 0; i < w.size(); ++i) {
          m[i] = 0.9 * m[i] + 0.1 * g[i];
          v[i] = 0.999 * v[i] + 0.001 * g[i] * g[i];
          const double spread = std::sqrt(v[i] / (1 - std::pow(0.999, step))) + 1e-8;
          w[i] -= 0.1 * (0.3 * w[i] + m[i] / (1 - std::pow(0.9, step)) / spread);
        }
      }
      ExpectNear(parameter, w);
      const NamedTensors state = optimizer.State();
      ExpectEq(state[0].second.Item<int64_t>(), 3);
      ExpectEq(state[2].first, "optimizer.exp_avg_sq.w");
      ExpectEq(state[2].second.spec(), parameter.spec());
      ExpectNear(state[2].second, v);
    }
  });
}

TEST_CASE("SGD keeps a velocity, and weight decay follows names and not positions", "[devices]") {
  const testing::OnEachDevice each_device;
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"tp", 2}};
    const DTensor weight = Vector(world, mesh, "S0", {1}).RequireGrad();
    const DTensor bias = Vector(world, mesh, "R", {1}).RequireGrad();
    NamedTensors parameters = {{"weight", weight}, {"bias", bias}, {"weight", weight}};
    if (world.rank() == 1) std::swap(parameters[0], parameters[1]);
    const auto decay = [](std::string_view name) { return name == "bias" ? 0.0 : 1.0; };
    Sgd optimizer(parameters, {.rate = 0.1, .momentum = 0.5, .weight_decay_of = decay});
    weight.SetGrad(Vector(world, mesh, "S0", {2}));
    bias.SetGrad(Vector(world, mesh, "R", {2}));
    optimizer.Step();
    optimizer.Step();
    ExpectNear(weight, {1 - 0.1 * 3 - 0.1 * (1.5 + 2.7)});
    ExpectNear(bias, {1 - 0.1 * 2 - 0.1 * 3});
    optimizer.ZeroGrad();
    optimizer.Step();
    ExpectNear(bias, {0.5});
  });
}

TEST_CASE("a step reduces a Partial gradient, and writes to no other tensor") {
  OnRanks(3, [](World& world) {
    const DeviceMesh mesh{{"dp", 3}};
    const DTensor parameter = Vector(world, mesh, "R", {10}).RequireGrad();
    const DTensor before = parameter.Detach();
    const Tensor part = Tensor::Full(world.device(), {1}, world.rank() + 1, DType::kF64);
    parameter.SetGrad(DTensor::FromLocal(world, part, mesh, {1}, {Partial()}));
    const StrictScope strict(world);
    Sgd({{"w", parameter}}, {.rate = 1}).Step();
    ExpectNear(parameter, {4});
    ExpectNear(before, {10});
  });
}

TEST_CASE("steps plan nothing, allocate nothing, and keep 16-bit state in f32") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}};
    const DTensor parameter = Vector(world, mesh, "S0", {1, 2, 3}, DType::kBF16).RequireGrad();
    parameter.SetGrad(Vector(world, mesh, "S0", {1, 1, 1}, DType::kBF16));
    AdamW optimizer({{"w", parameter}});
    optimizer.Step();
    const auto entries = GetPlanCacheStats(world).entries;
    world.device().ResetPeak();
    for (int step = 0; step < 1000; ++step) optimizer.Step();
    ExpectEq(GetPlanCacheStats(world).entries, entries);
    ExpectEq(world.device().memory().peak_bytes, world.device().memory().live_bytes);
    ExpectEq(optimizer.State()[1].second.dtype(), DType::kF32);
  });
}

TEST_CASE("optimizers refuse bad settings") {
  OnRanks(1, [](World& world) {
    const DTensor parameter = Vector(world, {{"dp", 1}}, "R", {1}).RequireGrad();
    ExpectError([&] { AdamW({{"w", parameter}}, {.rate = -1}); }, {"learning rate", "-1"});
    ExpectError([&] { AdamW({{"w", parameter}}, {.beta2 = 1}); }, {"beta2"});
    ExpectError([&] { Sgd({{"w", parameter}}, {.weight_decay = NAN}); }, {"weight decay"});
  });
}

TEST_CASE("the gradient norm counts replicas once", "[devices]") {
  const testing::OnEachDevice each_device;
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"tp", 2}};
    const NamedTensors parameters = {{"a", WithGrad(world, mesh, "S0", {2, 2, 1})},
                                     {"b", WithGrad(world, mesh, "R", {4})}};
    ExpectNear(GradNorm(parameters), {5});
    ExpectNear(ClipScale(GradNorm(parameters), 10), {1});
  });
}

TEST_CASE("the gradient norm spans mixed meshes") {
  OnRanks(4, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}, {"tp", 2}};
    const NamedTensors parameters = {
        {"a", WithGrad(world, mesh, "S0,S0", {2, 2, 1})},
        {"b", WithGrad(world, mesh.Slice({"dp"}, world.rank()), "S0", {0, 4})}};
    ExpectNear(GradNorm(parameters, {mesh, {}}), {5});
    ExpectError([&] { GradNorm(parameters); }, {"a lies on", "mesh of the whole model"});
  });
}

TEST_CASE("all stages clip by one norm") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"pp", 2}, {"tp", 1}};
    const double grad = 3 + world.rank();
    const DTensor parameter = WithGrad(world, mesh.Select("pp", world.rank()), "R", {grad});
    const NamedTensors parameters = {{fmt::format("layer{}", world.rank()), parameter}};
    const DTensor norm = GradNorm(parameters, {mesh, {"pp"}});
    ExpectNear(norm, {5});
    Sgd(parameters, {.rate = 1}).Step(ClipScale(norm, 1));
    ExpectNear(parameter, {-0.2 * grad}, 1e-6);
    ScaleGrads(parameters, ClipScale(norm, 1));
    ExpectNear(parameter.grad(), {0.2 * grad}, 1e-6);
  });
}

TEST_CASE("a weight tied across stages counts once in the norm") {
  OnRanks(4, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}, {"pp", 2}};
    const NamedTensors parameters = {{"tied", WithGrad(world, mesh.Select("pp", 0), "S0", {0, 3})},
                                     {"own", WithGrad(world, mesh.Select("pp", 1), "R", {4})},
                                     {"tied", WithGrad(world, mesh.Select("pp", 1), "S0", {0, 3})}};
    ExpectNear(GradNorm(parameters, {mesh, {"pp"}}), {5});
  });
}

TEST_CASE("the rate warms up and then follows half a cosine") {
  const RateSchedule rate{.peak = 8, .warmup_steps = 4, .cosine_until = 10, .floor = 2};
  const std::pair<int, double> expected[] = {{1, 2}, {4, 8}, {6, 6.5}, {7, 5}, {10, 2}, {99, 2}};
  for (const auto& [step, value] : expected) CHECK(std::abs(rate.At(step) - value) < 1e-12);
  CHECK(RateSchedule{.peak = 3}.At(1) == 3);
  ExpectError([] { RateSchedule{.warmup_steps = 5, .cosine_until = 5}.At(1); }, {"after the 5"});
}

TEST_CASE("separate tensors that share a name both count in the norm") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}};
    ExpectNear(GradNorm({{"weight", WithGrad(world, mesh, "S0", {3})},
                         {"weight", WithGrad(world, mesh, "R", {4})}}),
               {5});
  });
}

TEST_CASE("AdamW corrects a late parameter by the steps that it has taken itself") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}};
    const DTensor early = WithGrad(world, mesh, "S0", {1}), late = Vector(world, mesh, "S0", {0});
    AdamW optimizer({{"early", early}, {"late", late}}, {.rate = 0.5, .epsilon = 0});
    for (int step = 0; step < 50; ++step) optimizer.Step();
    late.RequireGrad().SetGrad(Vector(world, mesh, "S0", {7}));
    optimizer.Step();
    optimizer.Step();
    // With a constant gradient, every step moves a parameter by the rate.
    ExpectNear(early, {-26}, 1e-9);
    ExpectNear(late, {-1}, 1e-9);
  });
}

TEST_CASE("a frozen parameter costs the optimizer no memory") {
  OnRanks(1, [](World& world) {
    const DTensor frozen = Vector(world, {{"dp", 1}}, "R", Values(1000));
    const int64_t before = world.device().memory().live_bytes;
    AdamW optimizer({{"frozen", frozen}});
    optimizer.Step();
    const NamedTensors state = optimizer.State();
    ExpectEq(world.device().memory().live_bytes, before);
  });
}

}  // namespace
}  // namespace weft
