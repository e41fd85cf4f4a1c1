// Trains one MLP on one rank and on four, and checks that both reach the same loss. It also runs
// a kernel that this workspace defines.

#include <fmt/format.h>

#include <cmath>

#include "cube_kernel.h"
#include "weft/weft.h"

namespace {

using namespace weft;

double Train(const DeviceMesh& mesh) {
  double last_loss = 0;
  Launch({.ranks = mesh.size()}, [&](World& world) {
    nn::Sequential model;
    model.Append("up", std::make_shared<nn::Linear>(16, 255));
    model.Append("gelu", std::make_shared<nn::Gelu>());
    model.Append("down", std::make_shared<nn::Linear>(255, 16));
    model.Bind(world, mesh);
    Parallelize(model, "tp", {{"up", ColumnWise()}, {"down", RowWise()}});
    model.Initialize();

    AdamW optimizer(nn::NamedParameters(model), {.rate = 3e-3});
    const DTensor x = Randn(world, mesh, {63, 16}, {Shard(0), Replicate()});
    for (int step = 1; step <= 50; ++step) {
      const DTensor loss = MseLoss(model(x), Tanh(x));
      loss.Backward();
      optimizer.Step();
      optimizer.ZeroGrad();
      const double value = loss.Item();  // Collective: every rank reads it.
      if (world.rank() == 0) last_loss = value;
    }
  });
  fmt::print("{}: loss {:.6f} after 50 steps\n", mesh, last_loss);
  return last_loss;
}

bool KernelWorks() {
  const auto cpu = MakeCpuDevice();
  const Tensor x = Tensor::FromVector<float>(*cpu, {1, 2, 3}, {3});
  cpu->Run(consumer::CubeKernel{x, x});
  return x.ToVector<float>() == std::vector<float>{1, 8, 27};
}

}  // namespace

int main() {
  const double alone = Train({{"dp", 1}, {"tp", 1}});
  const double sharded = Train({{"dp", 2}, {"tp", 2}});
  return KernelWorks() && alone < 0.05 && std::abs(sharded - alone) < 1e-3 * alone ? 0 : 1;
}
