// What happens to a weight's gradient between its product and the optimizer.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/parallel/fully_shard.h"
#include "weft/tests/comm/nccl_checker/nccl_checker.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

TEST_CASE("a later microbatch adds a weight's gradient in its product, with no tensor between") {
  const bool mixed = GENERATE(false, true);
  Launch({.ranks = 2}, [&](World& world) {
    constexpr int64_t kWidth = 128;
    const DeviceMesh mesh({{"dp", 2}});
    nn::Linear layer(kWidth, kWidth, nn::LinearOptions{.bias = false});
    layer.Bind(world, mesh);
    if (mixed) MixedPrecision(layer, DType::kBF16);
    layer.Initialize();
    const DTensor weight = layer.weight().value();
    const DTensor x = Ones(world, mesh, {2, kWidth}, {Shard(0)});
    Sum(layer(x * 256)).Backward();

    const DTensor loss = Sum(layer(x));
    world.device().ResetPeak();
    const int64_t live = world.device().memory().live_bytes;
    loss.Backward();
    Expect(world.device().memory().peak_bytes - live < kWidth * kWidth);
    // bf16 has no 257, so the sum was kept in f32.
    ExpectEq(Norm(weight.grad() - 2 * 257).Item(), 0.0);

    // A hook must see each gradient on its own.
    double seen = 0;
    weight.AddHook([&](const DTensor& grad) {
      seen = Mean(grad).Item();
      return DTensor();
    });
    Sum(layer(x * 3)).Backward();
    ExpectEq(seen, 6.0);
    ExpectEq(Norm(weight.grad() - 2 * 260).Item(), 0.0);
  });
}

TEST_CASE("NCCL gets a large sharded weight and its gradient in one call each") {
  REQUIRE_NOTHROW(LaunchOnNcclChecker({.ranks = 2}, [](World& world) {
    const DeviceMesh mesh({{"fsdp", 2}});
    nn::Linear layer(3072, 3072, nn::LinearOptions{.bias = false});  // It has 36 MiB.
    layer.Bind(world, mesh);
    FullyShard(layer, "fsdp");
    layer.Initialize();
    Sum(layer(Ones(world, mesh, {2, 3072}, {Shard(0)}))).Backward();
    ExpectEq(NcclCallCount("AllGather"), 1);
    ExpectEq(NcclCallCount("ReduceScatter"), 1);
    ExpectEq(Norm(layer.weight().value().grad() - 2).Item(), 0.0);
  }));
}

}  // namespace
}  // namespace weft::testing
