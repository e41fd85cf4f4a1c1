// Trains a layer of five experts on ranks that split the experts, the rows and each expert's width.

#include <fmt/format.h>

#include "weft/weft.h"

using namespace weft;

int main() {
  double last_error = 0;
  Launch({.ranks = 4}, [&](World& world) {
    const DeviceMesh mesh({{"ep", 2}, {"tp", 2}});
    nn::MixtureOfExperts layer(/*width=*/8, /*hidden=*/32, /*experts=*/5, {.top_k = 2});
    layer.set_balance_weight(0.01);
    layer.Bind(world, mesh);
    Parallelize(layer, "ep", {{"", ExpertParallel()}});
    Parallelize(layer, "tp", {{"", ExpertTensorParallel()}});
    layer.Initialize();

    AdamW optimizer(nn::NamedParameters(layer), {.rate = 1e-2});
    for (int step = 1; step <= 100; ++step) {
      const DTensor x = Randn(world, mesh, {6, 20, 8}, {Shard(0), Replicate()});
      const DTensor error = MseLoss(layer(x), Abs(x));
      (error + nn::TakeBalanceLoss(layer)).Backward();
      optimizer.Step();
      optimizer.ZeroGrad();
      if (step % 25 != 0) continue;
      const double value = error.Item(), imbalance = nn::TakeRoutingImbalance(layer, mesh);
      if (world.rank() != 0) continue;
      fmt::print("step {}: error {:.4f}, busiest expert {:.2f}x\n", step, value, imbalance);
      last_error = value;
    }
  });
  return last_error < 0.15 ? 0 : 1;
}
