#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/comm/launch.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/parallel/parallelize.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using testing::Expect;
using testing::ExpectEq;
using testing::ExpectError;
using Tensors = nn::Module::Tensors;

// Two layers read one input, as a gated MLP's do. No size divides by 2 or 3.
class Gated : public nn::Module {
 public:
  nn::LayerNorm& norm = Add<nn::LayerNorm>("norm", 5);
  nn::Linear& gate = Add<nn::Linear>("gate", 5, 7);
  nn::Linear& up = Add<nn::Linear>("up", 5, 7, nn::LinearOptions{.inputs_first = true});
  nn::Linear& down = Add<nn::Linear>("down", 7, 5);
  nn::Dropout& dropout = Add<nn::Dropout>("dropout", 0.25);

 protected:
  Tensors Forward(const Tensors& inputs) override {
    const DTensor x = norm(Only(inputs));
    const DTensor open = Silu(gate(x));
    return {dropout(down(open * up(x)))};
  }
};

class TiedEnds : public nn::Module {
 public:
  TiedEnds() { head.weight().TieTo(tokens.weight()); }

  nn::Embedding& tokens = Add<nn::Embedding>("tokens", 7, 3);
  nn::Linear& head = Add<nn::Linear>("head", 3, 7, nn::LinearOptions{.bias = false});

 protected:
  Tensors Forward(const Tensors& inputs) override { return {head(tokens(Only(inputs)))}; }
};

ParallelPlan GatedPlan() {
  return {{"gate", ColumnWise()}, {"up", ColumnWise()}, {"down", RowWise()}};
}

Placements Whole(const DeviceMesh& mesh) { return {static_cast<size_t>(mesh.ndim()), Replicate()}; }

DeviceMesh Alone(const World& world) { return {{{"one", 1}}, {world.rank()}}; }

// The loss, and then every gradient, of one step.
std::vector<float> Step(nn::Module& module) {
  SetRandomPosition(module.world(), {});
  const DTensor y = module(Randn(module.world(), module.mesh(), {2, 5, 5}, Whole(module.mesh())));
  const DTensor loss = Sum(y * y);
  loss.Backward();
  std::vector<float> results = {loss.Item<float>()};
  for (const nn::Parameter* parameter : module.Parameters()) {
    for (float value : parameter->value().grad().ToVector<float>()) results.push_back(value);
    parameter->value().SetGrad({});
  }
  return results;
}

std::vector<float> StepOnOneRank(World& world) {
  Gated module;
  module.Bind(world, Alone(world));
  module.Initialize();
  return Step(module);
}

void ExpectClose(const std::vector<float>& actual, const std::vector<float>& expected) {
  ExpectEq(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    Expect(std::abs(actual[i] - expected[i]) <= 1e-5 * (1 + std::abs(expected[i])),
           fmt::format("element {} is {}, not {}", i, actual[i], expected[i]));
  }
}

TEST_CASE("paths come from the first parent, and a tied parameter is listed once") {
  const auto ends = std::make_shared<TiedEnds>();
  nn::Sequential root;
  root.Append(std::make_shared<nn::Relu>());
  root.Append("ends", ends);
  nn::Sequential outer;
  outer.Append("stage", std::make_shared<nn::Sequential>(std::vector{root.children()[1]}));

  CHECK(root.children()[0]->path() == "0");
  CHECK(ends->head.path() == "ends.head");
  REQUIRE(outer.Parameters().size() == 1);
  CHECK(ends->head.weight().name() == "ends.tokens.weight");
  ExpectError([&] { root.Append("ends", std::make_shared<nn::Relu>()); }, {"two parts", "ends"});
}

TEST_CASE("a module holds no memory until it is filled, and then only its shards") {
  Launch({.ranks = 3}, [](World& world) {
    const DeviceMesh mesh({{"tp", 2}});
    nn::Linear layer(100, 10, {.bias = false});
    ExpectError([&] { layer.Initialize(); }, {"weight", "Bind"});
    layer.Bind(world, mesh);
    Parallelize(layer, "tp", {{"", ColumnWise()}});
    ExpectEq(world.device().memory().peak_bytes, 0);
    if (world.rank() < 2) ExpectError([&] { *layer.weight(); }, {"weight", "no values"});
    layer.Initialize();
    ExpectEq(world.device().memory().peak_bytes, world.rank() < 2 ? 5 * 100 * 4 : 0);
    ExpectEq(layer(Ones(world, mesh, {4, 100}, {Replicate()})).shape(), Shape{4, 10});
  });
}

TEST_CASE("a buffer is placed and filled, but keeps its dtype and gets no gradient") {
  struct Shifted : nn::Module {
    nn::Parameter& scale = AddParameter("scale", {3}, nn::Init::Constant(2));
    nn::Parameter& shift = AddBuffer("shift", {3}, nn::Init::Constant(5));
    Tensors Forward(const Tensors&) override { return {*scale + *shift}; }
  };
  Launch({.ranks = 2, .threads = 1}, [](World& world) {
    Shifted module;
    module.Bind(world, {{"tp", 2}});
    module.shift.Place("tp", Shard(0));
    module.SetDType(DType::kF64);
    module.Initialize();
    const DTensor total = Sum(module(Tensors{})[0]);
    total.Backward();
    ExpectEq(total.Item(), 21);
    Expect(module.Buffers() == std::vector{&module.shift});
    Expect(module.Parameters() == std::vector{&module.scale});
    ExpectEq(module.shift.dtype(), DType::kF32);
    Expect(!module.shift.value().requires_grad() && module.scale.value().grad().defined());
  });
}

TEST_CASE("layers of one shape start differently, within PyTorch's bounds") {
  Launch({}, [](World& world) {
    nn::Sequential model(
        {std::make_shared<nn::Linear>(64, 64), std::make_shared<nn::Linear>(64, 64)});
    model.Bind(world, Alone(world));
    model.Initialize();
    const DTensor first = model.Parameters()[0]->value();
    Expect(first.ToVector<float>() != model.Parameters()[2]->value().ToVector<float>());
    Expect(Amax(Abs(first)).Item() <= 0.125 && Amin(first).Item() < -0.12);
  });
}

TEST_CASE("any one axis of a deep mesh gives one rank's loss and gradients", "[devices]") {
  const DeviceKind device = testing::EachDevice();
  for (const char* text : {"tp=3", "tp=2,dp=2", "a=1,tp=2,b=2", "dp=2,tp=2@3,0,2,1", "tp=8"}) {
    const DeviceMesh mesh = DeviceMesh::Parse(text);
    Launch({.ranks = mesh.size(), .device = device, .strict = true}, [&](World& world) {
      const auto expected = StepOnOneRank(world);
      for (const bool fill_first : {false, true}) {
        Gated module;
        module.Bind(world, mesh);
        if (fill_first) module.Initialize();
        Parallelize(module, mesh.Slice({"tp"}, world.rank()), GatedPlan());
        module.Initialize();
        module.SetRecompute(fill_first);
        const StrictScope strict(world);
        ExpectClose(Step(module), expected);
      }
    });
  }
}

TEST_CASE("layers that read one input share one reduction of its gradient") {
  Launch({.ranks = 2}, [](World& world) {
    Gated module;
    module.Bind(world, DeviceMesh({{"tp", 2}}));
    Parallelize(module, "tp", GatedPlan());
    module.Initialize();
    const DTensor x = Randn(world, module.mesh(), {3, 5}, {Replicate()});
    for (const int expected : {2, 4}) {
      Sum(module(x)).Backward();
      ExpectEq(world.traffic().collectives, expected);
    }
  });
}

TEST_CASE("sequence parallelism splits positions and leaves the norm's gradient pending") {
  Launch({.ranks = 3, .strict = true}, [](World& world) {
    const auto expected = StepOnOneRank(world);
    Gated module;
    module.Bind(world, DeviceMesh({{"tp", 3}}));
    Parallelize(module, "tp",
                {{"norm", SequenceParallel()},
                 {"gate", ColumnWise()},
                 {"up", ColumnWise()},
                 {"down", RowWise({.output = Shard(1)})}});
    module.Initialize();
    const StrictScope strict(world);
    ExpectClose(Step(module), expected);
    const DTensor y = module(Ones(world, module.mesh(), {2, 5, 5}, {Shard(1)}));
    ExpectEq(y.placements()[0], Placement(Shard(1)));
    Sum(y).Backward();
    Expect(module.norm.Parameters()[0]->value().grad().spec().has_partial());
  });
}

TEST_CASE("a plan that does not fit is refused by name, before anything is placed") {
  Launch({.ranks = 2}, [](World& world) {
    Gated module;
    module.Bind(world, DeviceMesh({{"tp", 2}}));
    ExpectError([&] { Parallelize(module, "tp", {{"up", ColumnWise()}, {"*.up", RowWise()}}); },
                {"\"*.up\"", "matches no module", "\"gate\""});
    Expect(module.up.weight().spec().placement(0).is_replicate());
    ExpectError([&] { Parallelize(module, "dp", GatedPlan()); }, {"dp", "tp=2"});
    ExpectError([&] { Parallelize(module, DeviceMesh({{"tp", 2}}, {1, 0}), GatedPlan()); },
                {"not a slice"});
    ExpectError([&] { Parallelize(module, "tp", {{"norm", RowWise()}}); }, {"norm", "Linear"});
    ExpectError([&] { Parallelize(module, "tp", {{"n*", ParameterLayout("scale", Shard(0))}}); },
                {"norm", "scale"});
  });
}

TEST_CASE("an innermost axis nests inside a later split of the same dim") {
  Launch({.ranks = 4}, [](World& world) {
    nn::Embedding table(6, 1);
    table.Bind(world, DeviceMesh({{"dp", 2}, {"tp", 2}}));
    table.weight().PlaceInnermost("dp", Shard(0));
    table.weight().Fill(Tensor::FromVector<float>(world.device(), {0, 1, 2, 3, 4, 5}, {6, 1}));
    table.weight().Place("tp", Shard(0));
    const std::vector<std::vector<float>> expected = {{0, 1}, {3, 4}, {2}, {5}};
    Expect(table.weight().value().local().ToVector<float>() == expected[world.rank()]);
  });
}

TEST_CASE("sharding keeps a tie, and another mesh makes it two tensors with one name") {
  Launch({.ranks = 4}, [](World& world) {
    const std::vector<float> expected = [&] {
      TiedEnds reference;
      reference.Bind(world, Alone(world));
      reference.Initialize();
      return reference.tokens.weight().value().ToVector<float>();
    }();
    TiedEnds ends;
    ends.Bind(world, DeviceMesh::Parse("tp=2"));
    Parallelize(ends, "tp", {{"tokens", RowWise()}, {"head", LossParallel()}});
    ends.Initialize();
    Expect(&internal::StateOf(ends.head.weight().value()) ==
           &internal::StateOf(ends.tokens.weight().value()));

    ends.head.Bind(world, DeviceMesh::Parse("tp=2@2,3"));
    ExpectEq(ends.Parameters().size(), size_t{2});
    ExpectEq(ends.head.weight().name(), "tokens.weight");
    ExpectEq(ends.head.weight().spec().placement(0), Placement(Shard(0)));
    const nn::Parameter& copy = world.rank() < 2 ? ends.tokens.weight() : ends.head.weight();
    Expect(copy.value().ToVector<float>() == expected);
  });
}

TEST_CASE("wrappers nest by level, later ones outside") {
  Launch({}, [](World& world) {
    std::string order;
    nn::Lambda module([&](const Tensors& inputs) { return order += "f", inputs; });
    const auto wrap = [&](nn::Module::Level level, char mark) {
      module.Wrap(level, [&order, mark](const Tensors& inputs, const nn::Module::Call& next) {
        order += mark;
        return next(inputs);
      });
    };
    wrap(nn::Module::Level::kLayouts, 'c');
    wrap(nn::Module::Level::kParameters, 'a');
    wrap(nn::Module::Level::kLayouts, 'b');
    module(Ones(world, Alone(world), {1}, {Replicate()}));
    ExpectEq(order, "abcf");
  });
}

TEST_CASE("a substitute passes its gradient on, also through recomputation") {
  Launch({}, [](World& world) {
    for (const bool recompute : {false, true}) {
      nn::Linear layer(1, 1, {.bias = false, .init = nn::Init::Constant(3)});
      layer.Bind(world, Alone(world));
      layer.Initialize();
      layer.SetRecompute(recompute);
      layer.Wrap(nn::Module::Level::kParameters, [&](const Tensors& inputs, const auto& next) {
        const nn::Substitution squared(layer.weight(), *layer.weight() * *layer.weight());
        return next(inputs);
      });
      const DTensor x = Full(world, layer.mesh(), {1}, {Replicate()}, 5).RequireGrad();
      layer(x).Backward();
      ExpectEq(x.grad().Item(), 9);
      ExpectEq(layer.weight().value().grad().Item(), 30);
      ExpectEq((*layer.weight()).Item(), 3);
    }
  });
}

TEST_CASE("eval turns dropout off, freezing stops a gradient, and a dtype reaches filled weights") {
  Launch({}, [](World& world) {
    Gated module;
    module.Bind(world, Alone(world));
    module.Initialize();
    module.SetDType(DType::kF64);
    module.gate.weight().Freeze();
    const DTensor x = Randn(world, module.mesh(), {20, 5}, {Replicate()}, DType::kF64);
    Expect(Any(Eq(module(x), 0)).Item<bool>());
    module.Eval();
    Expect(!Any(Eq(module(x), 0)).Item<bool>());
    Sum(module(x)).Backward();
    Expect(!module.gate.weight().value().grad().defined());
    ExpectEq(module.up.weight().value().grad().dtype(), DType::kF64);
  });
}

TEST_CASE("two calls on one input each have a backward of their own") {
  Launch({.ranks = 2, .strict = true}, [](World& world) {
    nn::Linear layer(1, 3, {.bias = false, .init = nn::Init::Constant(2)});
    layer.Bind(world, DeviceMesh({{"tp", 2}}));
    Parallelize(layer, "tp", {{"", ColumnWise()}});
    layer.Initialize();
    const DTensor x = Ones(world, layer.mesh(), {1}, {Replicate()}).RequireGrad();
    const DTensor first = Sum(layer(x)), second = Sum(layer(x));
    first.Backward();
    second.Backward();
    ExpectEq(x.grad().Item(), 12);
  });
}

TEST_CASE("a cast or a dropout that changes nothing still gives a tensor of its own") {
  Launch({}, [](World& world) {
    const DTensor x = Ones(world, Alone(world), {1}, {Replicate()});
    nn::Dropout dropout(0.5);
    dropout.Eval();
    for (DTensor result : {Cast(x, x.dtype()), dropout(x)}) {
      result += 1;
      ExpectEq(result.Item(), 2);
      ExpectEq(x.Item(), 1);
    }
  });
}

TEST_CASE("a recomputed module runs again in the mode that it first ran in") {
  Launch({.ranks = 1}, [](World& world) {
    const DeviceMesh mesh{{"dp", 1}};
    nn::Sequential model({std::make_shared<nn::Dropout>(1), std::make_shared<nn::Linear>(2, 2)});
    model.Bind(world, mesh);
    model.Initialize();
    model.SetRecompute();
    const DTensor loss = Sum(model(Ones(world, mesh, {2, 2}, {Replicate()})));
    model.Eval();
    loss.Backward();
    ExpectEq(Norm(model.Parameters()[0]->value().grad()).Item(), 0);
    Expect(!model.training());
  });
}

}  // namespace
}  // namespace weft
