// A sum that is left pending gives what the reduced sum would, near infinity too.

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "tests/dtensor/core/on_mesh.h"

namespace weft::testing {
namespace {

DTensor Split(World& world, const DeviceMesh& mesh, const Floats& values,
              DType dtype = DType::kF32) {
  return Cast(FromVector(world, mesh, {std::ssize(values)}, {Shard(0)}, values), dtype);
}

TEST_CASE("a pending sum that meets infinity or a zero divisor gives infinity") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor three = Sum(Split(world, mesh, {3, 0})), zero = Sum(Split(world, mesh, {0, 0}));
    const DTensor infinity = Full(world, mesh, {}, {Replicate()}, INFINITY);
    for (const DTensor& result : {three / zero, three * infinity, infinity * three, three / 0,
                                  three * INFINITY, INFINITY * three, three * 1e300}) {
      ExpectValues(Minimum(result, 5), {5});
    }
    ExpectValues(Einsum(",->", {three, infinity}), {INFINITY});
    DTensor in_place = three.Detach();
    in_place /= zero;
    ExpectValues(in_place, {INFINITY});
    const DTensor ends = FromVector<int64_t>(world, mesh, {2}, {Replicate()}, {0, 3});
    const DTensor divisors = FromVector<float>(world, mesh, {2}, {Replicate()}, {0, 2});
    ExpectValues(IndexSelect(Split(world, mesh, {1, 2, 3, 4}), 0, ends) / divisors, {INFINITY, 2});
  });
}

TEST_CASE("a finite number scales a pending sum, and backward any factor, with no traffic") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor w = Full(world, mesh, {}, {Replicate()}, 3).RequireGrad();
    const DTensor loss = Sum(Split(world, mesh, {1, 2}) * (w * w)) * 4 / 2;
    loss.Backward();
    ExpectEq(world.traffic().collectives, 0);
    ExpectValues(w.grad(), {36});
  });
}

TEST_CASE("f16 parts do not overflow where their sum does not") {
  for (const char* text : {"x=1", "x=2", "x=4"}) {
    OnMesh(text, [](World& world, const DeviceMesh& mesh) {
      const StrictScope strict(world);
      const DTensor x = Split(world, mesh, {40000, 40000, -40000, -32000}, DType::kF16);
      ExpectValues(Sum(x), {8000});
      ExpectValues(Sum(x) * 4, {32000});
      ExpectValues(Matmul(x, OnesLike(x)), {8000});
      const DTensor slot = Zeros(world, mesh, {1}, {Replicate()}, DType::kF16);
      const DTensor first = Zeros(world, mesh, {4}, {Shard(0)}, DType::kI64);
      if (mesh.size() > 1) ExpectValues(IndexAdd(slot, 0, first, x), {8000});

      const DTensor w = Ones(world, mesh, {}, {Replicate()}, DType::kF16).RequireGrad();
      Sum(x * w).Backward();
      Sum(Cast(x, DType::kF32) * Cast(w, DType::kF32)).Backward();
      ExpectValues(w.grad(), {16000});
    });
  }
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const float part = world.rank() == 0 ? 40000 : -32000;
    const DTensor pending = DTensor::FromLocal(
        world, Tensor::Full(world.device(), {}, part, DType::kF16), mesh, {}, {Partial()});
    ExpectValues(pending + pending, {16000});
    ExpectValues(pending * 2, {16000});
  });
}

}  // namespace
}  // namespace weft::testing
