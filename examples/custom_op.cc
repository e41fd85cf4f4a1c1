// A new op: the dot product of each row of `a` with that row of `b`. Its kernel is in
// custom_op_kernel.h.

#include <fmt/format.h>

#include "custom_op_kernel.h"
#include "weft/base/error.h"
#include "weft/comm/launch.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/ops.h"

namespace {

using namespace weft;

struct RowDot {
  static constexpr std::string_view kName = "row_dot";

  Rule MakeRule(Specs in) const {
    if (!IsFloat(in[0].dtype()) || in[1].dtype() != in[0].dtype()) {
      Fail("it needs two tensors of the same float dtype");
    }
    // Splitting the columns leaves a pending sum. Either input may be one already.
    return Rule("rc,rc->r").Reduces("c").Linear({0}).Linear({1});
  }

  void Run(const Shards& shards) const {
    const Tensor a = shards.in(0).Contiguous(), b = shards.in(1).Contiguous();
    shards.device().Run(example::RowDotKernel{a, b, shards.out()});
  }

  DTensors Grad(const GradCall& call) const {
    const DTensor dy = Unsqueeze(call.dy(), 1);
    DTensors grads(2);
    if (call.wanted(0)) grads[0] = dy * call.in(1);
    if (call.wanted(1)) grads[1] = dy * call.in(0);
    return grads;
  }
};

}  // namespace

int main() {
  Launch({.ranks = 4}, [](World& world) {
    const DeviceMesh mesh({{"dp", 2}, {"tp", 2}});
    const DTensor a = Randn(world, mesh, {5, 7}, {Shard(0), Shard(1)}).RequireGrad();
    const DTensor b = Randn(world, mesh, {5, 7}, {Shard(0), Replicate()});

    const DTensor dots = Apply(RowDot{}, a, b);
    Sum(dots).Backward();

    const double error = (Norm(dots - Sum(a * b, {1})) + Norm(a.grad() - b)).Item();
    if (!(error < 1e-5)) FailRun("row_dot is off by {}", error);
    if (world.rank() == 0) fmt::print("{}\n", dots.spec());  // f32[5] on dp=2,tp=2 as S0,P
  });
}
