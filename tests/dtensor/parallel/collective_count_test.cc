// How many collectives a training step takes under each setting of a parameter's layouts.

#include <catch2/catch_test_macros.hpp>

#include "weft/comm/launch.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/parallel/fully_shard.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

constexpr int kBlocks = 3, kMicrobatches = 2;

// It has six parameters, whose sizes divide by none of the meshes.
class Block : public nn::Module {
  Tensors Forward(const Tensors& in) override { return {down_(Tanh(up_(norm_(Only(in)))))}; }

  nn::LayerNorm& norm_ = Add<nn::LayerNorm>("norm", 5);
  nn::Linear& up_ = Add<nn::Linear>("up", 5, 7);
  nn::Linear& down_ = Add<nn::Linear>("down", 7, 5);
};

// Checks two steps of a model whose batch is split over every axis.
void CheckCollectives(const DeviceMesh& mesh, const std::function<void(nn::Module&)>& place,
                      int64_t in_passes, int64_t in_update) {
  Launch({.ranks = mesh.size(), .threads = 1, .strict = true}, [&](World& world) {
    nn::Sequential model;
    for (int i = 0; i < kBlocks; ++i) model.Append(std::make_shared<Block>());
    model.Bind(world, mesh);
    place(model);
    model.Initialize();
    Sgd optimizer(nn::NamedParameters(model));
    const DTensor x = Randn(world, mesh, {8, 5}, Placements(mesh.ndim(), Shard(0))).RequireGrad();
    for (int step = 0; step < 2; ++step) {
      const int64_t before = world.traffic().collectives;
      for (int i = 0; i < kMicrobatches; ++i) Sum(model(x)).Backward();
      testing::ExpectEq(world.traffic().collectives - before, in_passes);
      optimizer.Step();
      optimizer.ZeroGrad();
      testing::ExpectEq(world.traffic().collectives - before - in_passes, in_update);
    }
  });
}

TEST_CASE("a sharded block takes two all-gathers and one reduce-scatter for each microbatch") {
  constexpr int kEach = 3 * kBlocks * kMicrobatches;
  const auto shard = [](nn::Module& model) { FullyShard(model, "fsdp"); };
  CheckCollectives({{"fsdp", 4}}, shard, kEach, 0);
  CheckCollectives({{"dp", 2}, {"fsdp", 2}}, shard, kEach, 1);
  const auto cast_and_recompute = [](nn::Module& model) {
    FullyShard(model, "fsdp", {.compute_dtype = DType::kBF16});
    for (const auto& block : model.children()) block->SetRecompute();
  };
  CheckCollectives({{"fsdp", 4}}, cast_and_recompute, kEach, 0);
  const auto over_two_axes = [](nn::Module& model) { FullyShard(model, {"dp", "fsdp"}); };
  CheckCollectives({{"dp", 2}, {"fsdp", 2}}, over_two_axes, kEach, 0);
}

TEST_CASE("an optimizer reduces Partial gradients in buckets") {
  CheckCollectives({{"dp", 2}}, [](nn::Module&) {}, 0, 1);
}

TEST_CASE("kept copies are gathered once a step, and whole gradients are scattered once a step") {
  const auto with = [](const FullyShardOptions& options) {
    return [options](nn::Module& model) { FullyShard(model, "fsdp", options); };
  };
  constexpr int kKept = kBlocks + kBlocks * kMicrobatches;
  CheckCollectives({{"fsdp", 4}}, with({.keep_gathered = true}), kKept, 0);
  CheckCollectives({{"fsdp", 4}}, with({.level = ShardLevel::kGradients}), kKept, 0);
  CheckCollectives({{"fsdp", 4}}, with({.level = ShardLevel::kOptimizer}), kBlocks, 1);
}

}  // namespace
}  // namespace weft
