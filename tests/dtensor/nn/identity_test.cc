// Modules with equal names are still different modules.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <optional>

#include "weft/comm/launch.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/optim/clipping.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using testing::Expect;
using testing::ExpectEq;
using testing::ExpectError;
using Numbers = std::vector<float>;

void OnWorld(int ranks, const std::function<void(World&)>& program) {
  Launch({.ranks = ranks, .threads = 1, .strict = true}, program);
}

// Its first weights and a dropout mask.
struct Sample {
  Sample(World& world, const DeviceMesh& mesh) {
    layer.Bind(world, mesh);
    layer.weight().Place(mesh.axes()[0].name, Shard(0));
    layer.Initialize();
    dropout.Bind(world, mesh);
    if (!mesh.Contains(world.rank())) return;
    weights = layer.weight().value().ToVector<float>();
    SetRandomPosition(world, {});
    mask = dropout(Ones(world, mesh, {64}, {Shard(0)})).ToVector<float>();
  }

  nn::Linear layer{3, 3, {.bias = false}};
  nn::Dropout dropout{0.5};
  Numbers weights, mask;
};

TEST_CASE("modules that are alive together draw different numbers, the same on every mesh") {
  std::vector<std::vector<Numbers>> by_mesh;
  for (const int ranks : {1, 3}) {
    OnWorld(ranks, [&](World& world) {
      const DeviceMesh mesh{{"tp", ranks}};
      const Sample a(world, mesh), b(world, mesh);
      Expect(a.weights != b.weights, "the weights differ");
      Expect(a.mask != b.mask, "the masks differ");
      if (world.rank() == 0) by_mesh.push_back({a.weights, b.weights, a.mask, b.mask});
    });
  }
  CHECK(by_mesh[0] == by_mesh[1]);
}

TEST_CASE("a module that is rebuilt draws the same numbers again, though its tensors live on") {
  OnWorld(2, [](World& world) {
    const DeviceMesh mesh{{"tp", 2}};
    const Sample other(world, mesh);
    std::optional<Sample> sample(std::in_place, world, mesh);
    const Numbers weights = sample->weights, mask = sample->mask;
    const NamedTensors kept = nn::NamedParameters(sample->layer);
    sample.emplace(world, mesh);
    Expect(sample->weights == weights && sample->mask == mask);
  });
}

TEST_CASE("a module that only one rank holds leaves the others' replicas alike") {
  for (const int holder : {0, 1}) {
    OnWorld(2, [&](World& world) {
      std::optional<Sample> own;
      if (world.rank() == holder) own.emplace(world, DeviceMesh({{"tp", 1}}, {holder}));
      const DeviceMesh mesh{{"dp", 2}};
      nn::Linear layer(1, 1, {.bias = false});
      layer.Bind(world, mesh);
      layer.Initialize();
      const Tensor& replica = layer.weight().value().local();
      const auto both =
          DTensor::FromLocal(world, replica, mesh, {2, 1}, {Shard(0)}).ToVector<float>();
      ExpectEq(both[0], both[1]);
      if (own) Expect(std::abs(both[0] / own->weights[0] - std::sqrt(3.0)) > 1e-3, "its own draw");
    });
  }
}

TEST_CASE("a shared module takes a number that no rank has given away") {
  OnWorld(3, [](World& world) {
    const DeviceMesh here({{"tp", 1}}, {world.rank()});
    // Rank 1 keeps only the second number, and rank 2 only the first.
    std::optional<Sample> own[2];
    for (auto& sample : own) sample.emplace(world, here);
    const std::vector<Numbers> taken = {own[0]->weights, own[1]->weights};
    if (world.rank() != 2) own[0].reset();
    if (world.rank() != 1) own[1].reset();
    const Sample shared(world, {{"tp", 3}});
    Expect(shared.weights != taken[0] && shared.weights != taken[1]);
  });
}

TEST_CASE("layers that are initialised before they get a parent start differently") {
  OnWorld(1, [](World& world) {
    nn::Sequential parent;
    std::vector<Numbers> weights;
    for (int i = 0; i < 2; ++i) {
      const auto layer = std::make_shared<nn::Linear>(2, 2);
      layer->Bind(world, {{"dp", 1}});
      layer->Initialize();
      parent.Append(layer);
      weights.push_back(layer->weight().value().ToVector<float>());
    }
    Expect(weights[0] != weights[1]);
  });
}

TEST_CASE("equally named parameters on different meshes both count in the norm") {
  OnWorld(2, [](World& world) {
    const DeviceMesh mesh{{"pp", 2}, {"tp", 1}};
    nn::Linear layers[] = {{1, 1, {.bias = false}}, {1, 1, {.bias = false}}};
    NamedTensors parameters;
    for (int stage = 0; stage < 2; ++stage) {
      layers[stage].Bind(world, mesh.Select("pp", stage));
      layers[stage].Initialize();
      const DTensor weight = layers[stage].weight().value();
      weight.SetGrad(FullLike(weight, 3 + stage));
      parameters.emplace_back("weight", weight);
    }
    ExpectEq(GradNorm(parameters, {mesh, {"pp"}}).Item(), 5);
  });
}

TEST_CASE("an optimizer refuses to go on once its module is bound elsewhere") {
  OnWorld(2, [](World& world) {
    nn::Linear layer(2, 2, {.bias = false});
    layer.Bind(world, {{"dp", 2}});
    layer.Initialize();
    Sgd optimizer(nn::NamedParameters(layer));
    layer.Bind(world, {{"dp", 2}});
    optimizer.Step();
    layer.Bind(world, {{"tp", 2}});
    ExpectError([&] { optimizer.Step(); }, {"parameter weight was", "dp=2", "tp=2"});
  });
}

}  // namespace
}  // namespace weft
