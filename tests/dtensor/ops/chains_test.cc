// Ops that feed each other meet layouts, strides and pending gradients that single calls do not.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "run_case.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

// One more tensor, from `x` and sometimes `other`. Values stay moderate and free of kinks.
DTensor NextLink(const DTensor& x, const DTensor& other, Dice& dice) {
  if (x.ndim() == 0) return other * Tanh(x);
  const int dim = dice.Below(x.ndim());
  const int64_t size = x.size(dim);
  const bool small = x.shape().product() < 200 && x.ndim() < 4;
  switch (dice.Below(20)) {
    case 0:
      return x * Tanh(Mean(other)) + 1;
    case 1:
      return x - Mean(x, {dim}, /*keepdim=*/true) / 2;
    case 2:
      return Sin(x) * x;
    case 3:
      return Sum(x, {dim}, dice.OneIn(2)) / size;
    case 4:
      return Permute(x, dice.Permutation(x.ndim()));
    case 5:
      return Flatten(x, dim);
    case 6:
      return size % 2 == 0 && small ? Reshape(x, x.shape().With(dim, -1).Inserting(dim, 2)) : -x;
    case 7:
      return Slice(x, dim, dice.Below(size), size, dice.Between(1, 2));
    case 8:
      return small ? Cat({x, Sigmoid(x)}, dim) : Split(x, (size + 1) / 2, dim).back();
    case 9:
      return Softmax(x, dim);
    case 10:
      return Cumsum(x, dim) / size;
    case 11:
      return x.ndim() > 1 && x.size(-2) < 20 ? Matmul(x, Transpose(Tanh(x), -2, -1)) : Gelu(x);
    case 12:
      return LayerNorm(x, {}, {}, /*epsilon=*/0.5);
    case 13:
      return LogSumExp(x, {dim});
    case 14:
      return small ? Expand(Unsqueeze(x, dim), x.shape().Inserting(dim, 3))
                   : Var(x, {dim}, false, 0);
    case 15:
      return Pad(x, {2, -1}, 0.5);
    case 16:
      return Dropout(x, 0.25);
    case 17: {
      DTensor copy = Clone(x);
      copy *= Cos(x);
      copy += 2;
      return copy;
    }
    case 18: {
      DTensor copy = x / 2;
      UpdateSlice(copy, dim, dice.Below(size), Sin(Sum(x, {dim}, /*keepdim=*/true)));
      return copy;
    }
    default:
      return Norm(x * x + 1, 2, {dim}, /*keepdim=*/true) / size;
  }
}

// The last value of a chain, and the gradients of its leaves.
std::vector<Array> RunChain(World& world, const DeviceMesh& mesh, int seed) {
  Dice dice(seed), layouts(seed + 1);
  SetRandomPosition(world, {});
  DTensors leaves;
  for (int i = 0; i < 2; ++i) {
    Array array = {dice.Sizes(1, 3), world.exact() ? DType::kF32 : DType::kF64};
    for (int64_t& size : array.shape) size = std::max<int64_t>(size, 1);
    while (std::ssize(array.values) < array.shape.product())
      array.values.push_back(dice.Real(-1, 1));
    const Placements layout = layouts.Layout(mesh, array.shape.size(), array.dtype);
    leaves.push_back(Place(world, array, mesh, layout).RequireGrad());
  }
  DTensors chain = leaves;
  DTensor loss = Mean(leaves[0]) + Mean(leaves[1]);
  for (int link = 0; link < 10; ++link) {
    DTensor x = dice.OneIn(5) ? chain[dice.Below(std::ssize(chain))] : chain.back();
    if (layouts.OneIn(3)) x = x.Redistribute(layouts.Layout(mesh, x.ndim(), x.dtype()));
    chain.push_back(NextLink(x, chain[dice.Below(std::ssize(chain))], dice));
    if (dice.OneIn(3)) loss = loss + Sum(Sin(chain.back()));
  }
  (loss + Sum(chain.back())).Backward();
  return {Read(chain.back()), Read(leaves[0].grad()), Read(leaves[1].grad())};
}

TEST_CASE("chains of ops give one device's values and gradients, and in exact mode its bits") {
  const bool exact = GENERATE(false, true);
  constexpr int kChainsPerMesh = 10;
  const DeviceKind device = EachDevice();
  for (int round = 0; round < SeedCount(12); ++round) {
    const DeviceMesh mesh = Dice(round).Mesh();
    const auto on_rank = [&](World& world) {
      for (int seed = round * kChainsPerMesh; seed < (round + 1) * kChainsPerMesh; ++seed) {
        const std::vector<Array> actual = RunChain(world, mesh, seed);
        if (!mesh.Contains(world.rank())) continue;
        const std::vector<Array> expected = RunChain(world, DeviceMesh({}, {world.rank()}), seed);
        for (size_t i = 0; i < actual.size(); ++i) {
          const std::string why = exact ? BitDifference(actual[i], expected[i])
                                        : Difference(actual[i], expected[i], 1e-9);
          Expect(why.empty(), fmt::format("chain {} on {}, result {}: {}", seed, mesh, i, why));
        }
      }
    };
    OnMesh(mesh, device, on_rank, exact);
  }
}

}  // namespace
}  // namespace weft::testing
