// The layer of experts, against all experts computed for all tokens.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <random>

#include "weft/comm/dry_run.h"
#include "weft/comm/launch.h"
#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/parallel/fully_shard.h"
#include "weft/dtensor/parallel/parallelize.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

using Tensors = std::vector<DTensor>;

DTensor Whole(const DTensor& x) { return x.Redistribute(x.spec().Replicated()); }

void ExpectClose(const DTensor& actual, const DTensor& expected, std::string_view what) {
  Expect(Norm(Whole(actual) - expected).Item() < 1e-12, what);
}

// Returns the output and the balance loss. The inputs are x and the layer's four weights.
Tensors DenseMixture(const Tensors& in, int64_t top_k) {
  const DTensor probabilities = Softmax(Linear(in[0], in[1]), -1);
  const DTensor chosen =
      Cast(Ge(probabilities, Amin(TopK(probabilities, top_k).values, {-1}, true)), DType::kF64);
  const DTensor gates = probabilities * chosen / Sum(probabilities * chosen, {-1}, true);
  const DTensor hidden = Silu(Linear(in[0], in[2])) * Linear(in[0], in[3]);
  return {Einsum("bseh,ewh->bsew", {hidden, in[4]}) * Unsqueeze(gates, -1),
          Mean(Sum(Mean(chosen, {1}) * Mean(probabilities, {1}), {1})) * in[1].size(0)};
}

void CompareWithDense(World& world, const DeviceMesh& mesh, std::mt19937& random) {
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  const int64_t experts = up_to(7), top_k = up_to(experts);
  nn::MixtureOfExperts layer(4, up_to(5), experts, {.top_k = top_k});
  layer.SetDType(DType::kF64);
  layer.set_balance_weight(1);
  layer.Bind(world, mesh);
  // Each axis splits the tokens, the experts, both, or the experts' hidden width.
  Placements tokens;
  std::vector<std::string> sharded;
  bool has_tensor_axis = false;
  for (const MeshAxis& axis : mesh.axes()) {
    const int64_t role = up_to(has_tensor_axis ? 5 : 6);
    tokens.push_back(role <= 4 ? Placement(Shard(role % 2 == 0 ? 0 : 1)) : Replicate());
    if (role >= 3 && role <= 5) Parallelize(layer, axis.name, {{"", ExpertParallel()}});
    if (role == 6) Parallelize(layer, axis.name, {{"", ExpertTensorParallel()}});
    if (role <= 4 && up_to(2) == 1) sharded.push_back(axis.name);
    has_tensor_axis |= role == 6;
  }
  FullyShard(layer, sharded);
  layer.SetRecompute(up_to(3) == 1);
  layer.SetSelectiveRecompute(up_to(2) == 1);
  layer.Initialize();

  const Tensors leaves = {
      Randn(world, mesh, {up_to(3), up_to(6), 4}, tokens, DType::kF64).RequireGrad(),
      layer.router().weight().value(), layer.gate().value(), layer.up().value(),
      layer.down().value()};
  Tensors copies;
  for (const DTensor& leaf : leaves) copies.push_back(Whole(leaf).Detach().RequireGrad());
  const Tensors dense = DenseMixture(copies, top_k);
  const DTensor expected = Sum(dense[0], {2});
  (Sum(expected * expected) + dense[1]).Backward();

  DTensor y, balance;
  {
    const StrictScope strict(world);
    y = layer(leaves[0]);
    balance = nn::TakeBalanceLoss(layer);
    (Sum(y * y) + balance).Backward();
  }
  ExpectClose(y, expected, "the output");
  ExpectClose(balance, dense[1], "the balance loss");
  for (size_t i = 0; i < leaves.size(); ++i)
    ExpectClose(leaves[i].grad(), copies[i].grad(), "a gradient");
  ExpectEq(nn::TakeBalanceLoss(layer).Item(), 0.0);
}

TEST_CASE("routed experts give the dense mixture, however they and the tokens are split",
          "[devices]") {
  const DeviceKind device = EachDevice();
  for (const char* axes : {"a=1", "a=5", "a=2,b=3", "a=2,b=2,c=2"}) {
    CAPTURE(axes);
    const DeviceMesh mesh = DeviceMesh::Parse(axes);
    CHECK_NOTHROW(Launch({.ranks = mesh.size(), .device = device, .threads = 1, .strict = true},
                         [&](World& world) {
                           std::mt19937 random(mesh.size());
                           for (int i = 0; i < 30; ++i) CompareWithDense(world, mesh, random);
                         }));
  }
}

TEST_CASE("one expert may get every token, and the others then get zero gradients") {
  CHECK_NOTHROW(Launch({.ranks = 3, .strict = true}, [](World& world) {
    const DeviceMesh mesh({{"ep", 3}});
    nn::MixtureOfExperts layer(2, 3, 5, {.top_k = 1});
    layer.Bind(world, mesh);
    Parallelize(layer, "ep", {{"", ExpertParallel()}});
    layer.router().weight().Fill(Tensor::FromVector(
        world.device(), std::vector<float>{0, 0, 0, 0, 0, 0, 1, 1, 0, 0}, {5, 2}));
    layer.Initialize();
    layer.SetRecompute();
    const int64_t before = world.traffic().elements_received;
    const DTensor y = layer(Ones(world, mesh, {6, 2}, {Shard(0)}));
    // Beside the counts, rank 1 gets the others' four tokens, and they each get two back.
    ExpectEq(world.traffic().elements_received - before, 2 * 5 + (world.rank() == 1 ? 8 : 4));
    Sum(y).Backward();
    const std::vector<float> norms = Norm(layer.down().value().grad(), 2, {1, 2}).ToVector<float>();
    for (size_t expert = 0; expert < norms.size(); ++expert)
      ExpectEq(norms[expert] > 0, expert == 3);
    ExpectEq(nn::TakeRoutingImbalance(layer, mesh), 5.0);
    ExpectEq(nn::TakeRoutingImbalance(layer, mesh), 0.0);
  }));
}

// Its experts have biases, and its second input says where each token goes.
class BiasedExperts : public nn::Module {
  Tensors Forward(const Tensors& inputs) override {
    const DTensor &x = inputs[0], &choices = inputs[1];
    const auto affine = [](const DTensor& rows, const std::vector<int64_t>& counts,
                           const Tensors& weights) {
      std::vector<int64_t> expert_of_row;
      for (int64_t expert = 0; const int64_t count : counts) {
        expert_of_row.insert(expert_of_row.end(), count, expert++);
      }
      const DTensor index =
          FromVector(rows.world(), rows.mesh(), {rows.size(0)}, rows.placements(), expert_of_row);
      const DTensor sum =
          GroupedLinear(rows, weights[0], counts) + IndexSelect(weights[1], 0, index);
      return sum * sum;
    };
    return {ThroughExperts(x, choices, Cast(choices + 1, DType::kF32), {*weight_, *bias_}, affine)};
  }

  nn::Parameter& weight_ = AddParameter("weight", {4, 3, 3}, nn::Init::Normal(1));
  nn::Parameter& bias_ = AddParameter("bias", {4, 3}, nn::Init::Normal(1));
};

TEST_CASE(
    "experts of one's own work under sharding and recomputation, with rows on some ranks only") {
  const auto gradients = [](const DeviceMesh& mesh, bool sharded) {
    std::vector<float> all;
    Launch({.ranks = mesh.size(), .strict = true}, [&](World& world) {
      nn::Sequential model({std::make_shared<BiasedExperts>()});
      model.Bind(world, mesh);
      Parallelize(
          model, "ep",
          {{"0", ParameterLayout("weight", Shard(0))}, {"0", ParameterLayout("bias", Shard(0))}});
      if (sharded) FullyShard(model, {"fsdp", "ep"});
      model.SetSelectiveRecompute(sharded);
      model.Initialize();
      const Placements rows = {Shard(0), Shard(0)};
      const std::vector<int64_t> choices = {0, 1, 1, 0, 3, 2, 3, 3};
      Sum(model({Randn(world, mesh, {8, 3}, rows),
                 FromVector(world, mesh, {8, 1}, rows, choices)})[0])
          .Backward();
      for (const nn::Parameter* parameter : model.Parameters()) {
        const std::vector<float> grad = parameter->value().grad().ToVector<float>();
        if (world.rank() == 0) all.insert(all.end(), grad.begin(), grad.end());
      }
    });
    return all;
  };
  CHECK(std::ranges::equal(gradients({{"fsdp", 2}, {"ep", 2}}, true),
                           gradients({{"fsdp", 1}, {"ep", 1}}, false),
                           [](float a, float b) { return std::abs(a - b) < 1e-4; }));
}

TEST_CASE("a dry run routes evenly, and a rank outside the mesh gets specs") {
  const Trace trace = DryRun({.ranks = 5, .traced = {0, 4}}, [](World& world) {
    const DeviceMesh mesh({{"ep", 4}});
    nn::MixtureOfExperts layer(16, 32, 8);
    layer.Bind(world, mesh);
    Parallelize(layer, "ep", {{"", ExpertParallel()}});
    layer.Initialize();
    const DTensor y = layer(Ones(world, mesh, {400, 16}, {Shard(0)}).RequireGrad());
    ExpectEq(y.has_local(), world.rank() == 0);
    Sum(y).Backward();
    Expect(layer.up().value().grad().spec() == layer.up().spec());
  });
  int64_t flops = 0, exchanged = 0;
  for (const TraceEvent& event : trace.ranks[0].events()) {
    flops += event.flops;
    if (trace.ranks[0].text(event.name) == "all_to_all") exchanged += event.elements;
  }
  // The rank has 100 tokens, which each meet the router and two experts, in three passes.
  CHECK(flops == 3 * 100 * 2 * (16 * 8 + 2 * 3 * 16 * 32));
  CHECK(exchanged == 4 * (200 * 3 / 4) * 16);
}

TEST_CASE("wrong counts, choices and sizes are refused by name") {
  CHECK_NOTHROW(Launch({}, [](World& world) {
    const DeviceMesh mesh({{"x", 1}});
    const DTensor x = Ones(world, mesh, {3, 2}, {Replicate()});
    const DTensor weight = Ones(world, mesh, {2, 2, 2}, {Replicate()});
    ExpectError([&] { GroupedLinear(x, weight, {1, 1}); }, {"[1,1]", "add up", "f32[3,2]"});
    ExpectError([&] { GroupedLinear(x, weight, {4, -1}); }, {"[4,-1]"});
    ExpectError([&] { GroupedLinear(x, weight, {3}); }, {"1 counts", "f32[2,2,2]"});
    const auto product = [](const DTensor& rows, const std::vector<int64_t>& counts,
                            const Tensors& weights) {
      return GroupedLinear(rows, weights[0], counts);
    };
    ExpectError([&] { ThroughExperts(x, x, x, {weight}, product); }, {"integer choices"});
    ExpectError([&] { ThroughExperts(x, Cast(x * 2, DType::kI64), x, {weight}, product); },
                {"experts", "index 2"});
    ExpectError([] { nn::MixtureOfExperts(2, 2, 2, {.top_k = 3}); }, {"all 2 experts, not 3"});
  }));
}

}  // namespace
}  // namespace weft::testing
