#include "weft/dtensor/parallel/data_parallel.h"

#include <catch2/catch_test_macros.hpp>

#include "weft/comm/launch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using testing::ExpectEq;
using testing::ExpectError;

void OnRanks(int ranks, const std::function<void(World&)>& program) {
  Launch({.ranks = ranks, .device = testing::TestDevice(), .threads = 1, .strict = true}, program);
}

DTensor Parameter(World& world, const DeviceMesh& mesh, int64_t size, DType dtype = DType::kF32) {
  return Ones(world, mesh, {size}, Placements(mesh.ndim(), Replicate()), dtype).RequireGrad();
}

// Gives the parameter a gradient of `value` on this rank, Partial as stated.
void Contribute(const DTensor& parameter, double value, const Placements& placements) {
  const Tensor part =
      Tensor::Full(parameter.world().device(), parameter.shape(), value, parameter.dtype());
  parameter.Backward(
      DTensor::FromLocal(parameter.world(), part, parameter.mesh(), parameter.shape(), placements));
}

void ExpectGrad(const DTensor& parameter, double value) {
  ExpectEq(parameter.grad().spec(), parameter.spec());
  for (const double element : parameter.grad().local().ToVector<double>()) ExpectEq(element, value);
}

TEST_CASE("gradients reduce once a step, in buckets that start during the last backward") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}};
    NamedTensors parameters;
    for (const char* name : {"a", "b", "c", "d"}) {
      parameters.emplace_back(name, Parameter(world, mesh, 4));
    }
    DataParallel reducer(parameters, {"dp"}, /*bucket_bytes=*/32);
    const auto backward = [&] {
      DTensor x = Ones(world, mesh, {3, 4}, {Shard(0)});
      for (const auto& [name, parameter] : parameters) x = x * parameter;
      Sum(x).Backward();
    };
    // The second step adds to the first, whose sum must not be counted on every rank again.
    for (int step = 1; step <= 2; ++step) {
      const int64_t before = world.traffic().collectives;
      backward();
      ExpectEq(world.traffic().collectives, before);
      reducer.BeforeLastBackward();
      backward();
      ExpectEq(world.traffic().collectives, before + 2);
      reducer.Finish();
      ExpectEq(world.traffic().collectives, before + 2);
      for (const auto& [name, parameter] : parameters) ExpectGrad(parameter, 6 * step);
    }
  });
}

TEST_CASE("buckets keep their order, and a parameter that a rank did not use counts as zero",
          "[devices]") {
  const testing::OnEachDevice each_device;
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"dp", 2}};
    const DTensor a = Parameter(world, mesh, 4), b = Parameter(world, mesh, 8);
    const DTensor rare = Parameter(world, mesh, 2), unused = Parameter(world, mesh, 1);
    DataParallel reducer({{"unused", unused}, {"rare", rare}, {"a", a}, {"b", b}}, {"dp"}, 1);
    reducer.BeforeLastBackward();
    for (const DTensor& parameter :
         world.rank() == 0 ? std::vector{a, rare, b} : std::vector{b, a}) {
      Contribute(parameter, world.rank() + 1, {Partial()});
    }
    reducer.Finish();
    ExpectGrad(a, 3);
    ExpectGrad(b, 3);
    ExpectGrad(rare, 1);
    testing::Expect(!unused.grad().defined(), "what no rank used has no gradient");
  });
}

TEST_CASE("a gradient that is Partial on another axis is reduced there too") {
  OnRanks(4, [](World& world) {
    const DeviceMesh mesh{{"tp", 2}, {"dp", 2}};
    const DTensor norm = Parameter(world, mesh, 3), bias = Parameter(world, mesh, 3);
    DataParallel reducer({{"norm", norm}, {"bias", bias}}, {"dp"});
    Contribute(norm, 1, {Partial(), Partial()});
    Contribute(bias, 1, {Replicate(), Partial()});
    reducer.Finish();
    ExpectGrad(norm, 4);
    ExpectGrad(bias, 2);
  });
}

TEST_CASE("16-bit gradients are added in f32", "[devices]") {
  const testing::OnEachDevice each_device;
  OnRanks(3, [](World& world) {
    const DTensor w = Parameter(world, {{"dp", 3}}, 2, DType::kBF16);
    DataParallel reducer({{"w", w}}, {"dp"});
    Contribute(w, world.rank() == 0 ? 256 : 1, {Partial()});
    reducer.Finish();
    ExpectGrad(w, 258);  // In bf16, 256 + 1 is 256.
  });
}

TEST_CASE("a backward pass after the last is an error, unless the reducer is gone") {
  OnRanks(1, [](World& world) {
    const DTensor w = Parameter(world, {{"dp", 1}}, 2);
    {
      DataParallel reducer({{"w", w}}, {"dp"});
      reducer.BeforeLastBackward();
      Sum(w).Backward();
      ExpectError([&] { Sum(w).Backward(); }, {"w got a second gradient"});
    }
    w.SetGrad({});
    Sum(w).Backward();
    ExpectGrad(w, 1);
  });
}

}  // namespace
}  // namespace weft
