// Trains one network at each of ZeRO's three levels, which differ in memory and traffic alone.

#include <fmt/format.h>

#include <cmath>
#include <memory>
#include <vector>

#include "weft/weft.h"

using namespace weft;

int main() {
  std::vector<double> losses;
  for (const ShardLevel level :
       {ShardLevel::kOptimizer, ShardLevel::kGradients, ShardLevel::kParameters}) {
    Launch({.ranks = 4}, [&](World& world) {
      const DeviceMesh mesh({{"fsdp", 4}});
      nn::Sequential model;
      for (int i = 0; i < 8; ++i) {
        model.Append(std::make_shared<nn::Linear>(64, 64));
        model.Append(std::make_shared<nn::Gelu>());
      }
      model.Bind(world, mesh);
      FullyShard(model, "fsdp", {.level = level});
      model.SetSelectiveRecompute();
      model.Initialize();

      AdamW optimizer(nn::NamedParameters(model), {.rate = 1e-2});
      double loss = 0;
      for (int step = 0; step < 5; ++step) {
        for (int microbatch = 0; microbatch < 4; ++microbatch) {
          const DTensor x = Randn(world, mesh, {8, 64}, {Shard(0)});
          const DTensor error = MseLoss(model(x), Tanh(x));
          error.Backward();
          loss = error.Item();
        }
        optimizer.Step();
        optimizer.ZeroGrad();
      }
      if (world.rank() != 0) return;
      losses.push_back(loss);
      fmt::print("{:>10}: loss {:.5f}, peak {} KiB, received {} KiB\n", level, loss,
                 world.device().memory().peak_bytes >> 10, world.traffic().bytes_received >> 10);
    });
  }
  return std::abs(losses[0] - losses[1]) + std::abs(losses[0] - losses[2]) < 1e-4 ? 0 : 1;
}
