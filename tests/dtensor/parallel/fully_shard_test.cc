#include "weft/dtensor/parallel/fully_shard.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "weft/comm/launch.h"
#include "weft/dtensor/autograd/backward_pass.h"
#include "weft/dtensor/autograd/local_map.h"
#include "weft/dtensor/nn/layers.h"
#include "weft/dtensor/nn/named_parameters.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/parallel/parallelize.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft {
namespace {

using testing::Expect;
using testing::ExpectEq;
using testing::ExpectError;

void OnRanks(int ranks, const std::function<void(World&)>& program) {
  Launch({.ranks = ranks, .device = testing::TestDevice(), .threads = 1, .strict = true}, program);
}

class PlainLayer : public nn::Linear {
 public:
  explicit PlainLayer(int64_t width) : Linear(width, width, {.bias = false}) {}
};

class TanhLayer : public PlainLayer {
 public:
  using PlainLayer::PlainLayer;

 protected:
  Tensors Forward(const Tensors& inputs) override { return {Tanh(Linear::Forward(inputs)[0])}; }
};

// Square layers without biases, called "0", "1", ...
template <typename Link>
class ChainOf : public nn::Sequential {
 public:
  ChainOf(int layers, int64_t width) {
    for (int i = 0; i < layers; ++i) Append(std::make_shared<Link>(width));
  }
  nn::Parameter& weight(int layer) { return *children()[layer]->FindOwnParameter("weight"); }
};

using Chain = ChainOf<PlainLayer>;

DTensor Batch(World& world, const DeviceMesh& mesh, int64_t width) {
  Placements placements;
  for (const MeshAxis& axis : mesh.axes()) {
    placements.push_back(axis.name == "tp" ? Placement(Replicate()) : Shard(0));
  }
  SetRandomPosition(world, {});
  return Randn(world, mesh, {3, width}, placements);
}

// The weights after two steps of a chain whose ends are tied.
std::vector<double> Trained(const DeviceMesh& mesh, const std::function<void(Chain&)>& place) {
  std::vector<double> result;
  OnRanks(mesh.size(), [&](World& world) {
    Chain chain(4, 5);
    chain.weight(3).TieTo(chain.weight(0));
    chain.Bind(world, mesh);
    place(chain);
    chain.Initialize();
    Sgd optimizer(nn::NamedParameters(chain), {.rate = 0.5});
    const StrictScope strict(world);
    for (int step = 0; step < 2; ++step) {
      for (int microbatch = 0; microbatch < 2; ++microbatch) {
        const DTensor y = chain(Batch(world, mesh, 5));
        Sum(y * y).Backward();
      }
      optimizer.Step();
      optimizer.ZeroGrad();
    }
    for (const nn::Parameter* parameter : chain.Parameters()) {
      ExpectEq(parameter->dtype(), DType::kF32);
      const std::vector<double> values = parameter->value().ToVector<double>();
      if (world.rank() == 0) result.insert(result.end(), values.begin(), values.end());
    }
  });
  return result;
}

double Distance(const std::vector<double>& a, const std::vector<double>& b) {
  REQUIRE(a.size() == b.size());
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::abs(a[i] - b[i]);
  return sum / static_cast<double>(a.size());
}

TEST_CASE("sharded training gives one device's weights", "[devices]") {
  const testing::OnEachDevice each_device;
  const std::vector<double> expected = Trained({{"dp", 1}}, [](Chain&) {});
  const auto check = [&](const char* mesh, const std::function<void(Chain&)>& place) {
    CAPTURE(mesh);
    CHECK(Distance(Trained(DeviceMesh::Parse(mesh), place), expected) < 1e-6);
  };
  const auto shard = [](Chain& chain) { FullyShard(chain, "fsdp"); };
  const auto split = [](Chain& chain) {
    Parallelize(chain, "tp", {{"1", ColumnWise()}, {"2", RowWise()}});
  };
  check("fsdp=4", shard);  // One rank has no rows of the batch and none of any weight.
  check("dp=2,fsdp=2", shard);
  check("fsdp=2", [&](Chain& chain) {
    shard(chain);
    for (const auto& layer : chain.children()) layer->SetRecompute();
  });
  check("fsdp=2,tp=2", [&](Chain& chain) {
    split(chain);
    shard(chain);
  });
  check("fsdp=2,tp=2", [&](Chain& chain) {
    shard(chain);
    split(chain);
    ExpectEq(ToString(chain.weight(1).spec().placements()), "S0@1,S0@0");
  });
}

TEST_CASE("a block is gathered once for forward and once for backward, and two are whole at most") {
  for (const bool recompute : {false, true}) {
    for (const bool split : {false, true}) {
      CAPTURE(recompute, split);
      OnRanks(4, [&](World& world) {
        constexpr int64_t kLayers = 12, kWidth = 128, kBlockBytes = kWidth * kWidth * 4;
        const DeviceMesh mesh{{"fsdp", 4}};
        ChainOf<TanhLayer> chain(kLayers, kWidth);
        chain.Bind(world, mesh);
        FullyShard(chain, "fsdp");
        for (const auto& layer : chain.children()) layer->SetRecompute(recompute);
        chain.Initialize();
        Device& device = world.device();
        const int64_t shards = kLayers * kBlockBytes / 4;
        ExpectEq(device.memory().live_bytes, shards);

        device.ResetPeak();
        const DTensor x = Batch(world, mesh, kWidth).RequireGrad();
        const DTensor y = chain(x);
        ExpectEq(world.traffic().collectives, kLayers);
        Expect(device.memory().live_bytes < shards + kBlockBytes / 2, "forward freed its blocks");
        Expect(device.memory().peak_bytes < shards + 2.5 * kBlockBytes, "forward's peak");

        const DTensor grad = OnesLike(y);
        internal::BackwardPass pass({&y, 1}, {&grad, 1});
        if (split) {
          pass.RunFor({&x, 1});
          ExpectEq(world.traffic().collectives, 2 * kLayers);
        }
        pass.Finish();
        ExpectEq(world.traffic().collectives, 3 * kLayers);
        Expect(device.memory().live_bytes < 2 * shards + kBlockBytes / 2, "backward freed them");
        // Also two whole gradients: one being computed and one being scattered.
        Expect(device.memory().peak_bytes < 2 * shards + 4 * kBlockBytes, "backward's peak");
      });
    }
  }
}

TEST_CASE("a forward pass never uses weights that were gathered before an update") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    Chain chain(2, 4);
    chain.weight(1).TieTo(chain.weight(0));
    chain.Bind(world, mesh);
    FullyShard(chain, "fsdp");
    chain.Initialize();
    const DTensor kept_for_backward = chain(Batch(world, mesh, 4).RequireGrad());
    const NoGradScope no_grad(world);
    DTensor weight = chain.weight(0).value();
    Fill(weight, 0);
    ExpectEq(Sum(Abs(chain(Batch(world, mesh, 4)))).Item(), 0);
  });
}

// Only the first rank's rows are scaled by the second parameter.
class Branching : public nn::Module {
 protected:
  Tensors Forward(const Tensors& inputs) override {
    const bool first = world().rank() == 0;
    return LocalMap(
        [first](const Tensors& in) {
          return Tensors{first ? in[0] * in[1] * in[2] : in[0] * in[1]};
        },
        {Only(inputs), *a_, *b_}, {Only(inputs).spec()});
  }

 private:
  nn::Parameter& a_ = AddParameter("a", {2}, nn::Init::Constant(1));
  nn::Parameter& b_ = AddParameter("b", {2}, nn::Init::Constant(1));
};

TEST_CASE("a sharded parameter that one rank did not use counts as zero there") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    Branching module;
    module.Bind(world, mesh);
    FullyShard(module, "fsdp");
    module.Initialize();
    Sum(module(Ones(world, mesh, {2, 2}, {Shard(0)}))).Backward();
    Expect(module.Parameters()[0]->value().grad().ToVector<double>() == std::vector<double>{2, 2});
    Expect(module.Parameters()[1]->value().grad().ToVector<double>() == std::vector<double>{1, 1});
  });
}

TEST_CASE("a rank that skips a sharded module ends the run with the unmatched gather") {
  ExpectError(
      [] {
        OnRanks(2, [](World& world) {
          const DeviceMesh mesh{{"fsdp", 2}};
          Chain chain(1, 4);
          chain.Bind(world, mesh);
          FullyShard(chain, "fsdp");
          chain.Initialize();
          if (world.rank() == 0) chain(Batch(world, mesh, 4));
          Sum(Batch(world, mesh, 4)).Item();
        });
      },
      {"all_gather"});
}

TEST_CASE("a short first dim is passed over, and an axis is sharded only once") {
  OnRanks(4, [](World& world) {
    nn::Linear layer(8, 2);
    layer.Bind(world, {{"fsdp", 4}});
    FullyShard(layer, "fsdp");
    ExpectEq(ToString(layer.weight().spec().placements()), "S1");
    ExpectError([&] { FullyShard(layer, "fsdp"); }, {"cannot shard weight", "already"});
  });
}

TEST_CASE("mixed precision casts float inputs, and the narrowest choice of a dtype counts") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    for (const bool layer_first : {false, true}) {
      Chain chain(3, 2);
      chain.Bind(world, mesh);
      nn::Module& last = *chain.children()[2];
      if (layer_first) MixedPrecision(last, DType::kF64);
      FullyShard(chain, "fsdp");
      MixedPrecision(chain, DType::kBF16);
      if (!layer_first) MixedPrecision(last, DType::kF64);
      for (int i = 0; i < 3; ++i) {
        chain.weight(i).Fill(Tensor::Full(world.device(), {2, 2}, 1, DType::kF32));
      }
      const StrictScope strict(world);
      const DTensor x = Full(world, mesh, {2, 2}, {Shard(0)}, 1.001).RequireGrad();
      const DTensor y = chain(x);
      ExpectEq(y.dtype(), DType::kF64);
      ExpectEq(Mean(y).Item(), 8);  // In bf16, 1.001 is 1.
      Sum(y).Backward();
      ExpectEq(x.grad().dtype(), DType::kF32);
      ExpectEq(Mean(x.grad()).Item(), 8);
      ExpectEq(Mean(chain.weight(1).value().grad()).Item(), 8);
    }
  });
}

class TwoHeads : public nn::Module {
 public:
  nn::Parameter& left = AddParameter("left", {2}, nn::Init::Constant(1));
  nn::Parameter& right = AddParameter("right", {2}, nn::Init::Constant(1));

 protected:
  Tensors Forward(const Tensors& in) override { return {Only(in) * *left, Only(in) * *right}; }
};

TEST_CASE("separate losses of one sharded call each run backward") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    TwoHeads heads;
    heads.Bind(world, mesh);
    FullyShard(heads, "fsdp");
    heads.Initialize();
    const auto outputs = heads(std::vector{Ones(world, mesh, {3, 2}, {Shard(0)})});
    Sum(outputs[0]).Backward();
    Expect(!heads.right.value().grad().defined());
    Sum(outputs[1] * 2).Backward();
    ExpectEq(Mean(heads.left.value().grad()).Item(), 3);
    ExpectEq(Mean(heads.right.value().grad()).Item(), 6);
  });
}

class Doubling : public Chain {
 public:
  Doubling() : Chain(2, 2) {}

 protected:
  Tensors Forward(const Tensors& inputs) override {
    const Tensors hidden = (*children()[0])(inputs);
    const nn::Substitution doubled(weight(1), *weight(1) * 2);
    return (*children()[1])(hidden);
  }
};

TEST_CASE("a substitution counts though the block was gathered ahead of it") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    Doubling chain;
    chain.Bind(world, mesh);
    FullyShard(chain, "fsdp");
    for (int i = 0; i < 2; ++i) {
      chain.weight(i).Fill(Tensor::Full(world.device(), {2, 2}, 1, DType::kF32));
    }
    ExpectEq(Mean(chain(Ones(world, mesh, {2, 2}, {Shard(0)}))).Item(), 8);
  });
}

TEST_CASE("an update after backward copies no shard") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    ChainOf<TanhLayer> chain(3, 4);
    chain.Bind(world, mesh);
    FullyShard(chain, "fsdp");
    chain.children()[1]->SetRecompute();
    chain.Initialize();
    const DTensor loss = Sum(chain(Batch(world, mesh, 4)));
    loss.Backward();
    for (int i = 0; i < 3; ++i) Expect(!chain.weight(i).value().local().shared());
  });
}

// It halves its scale, and keeps the mean of its last input.
class Writing : public nn::Module {
 public:
  nn::Parameter& scale = AddParameter("scale", {2}, nn::Init::Constant(4));
  nn::Parameter& last = AddBuffer("last", {}, nn::Init::Constant(0));
  bool halves = true;

 protected:
  Tensors Forward(const Tensors& inputs) override {
    last.Fill(Tensor::Full(world().device(), {}, Mean(inputs[0]).Item(), DType::kF32));
    if (halves) {
      const NoGradScope no_grad(world());
      DTensor written = *scale;
      written *= 0.5;
    }
    return {Tanh(inputs[0] * *scale)};
  }
};

TEST_CASE("a write to a gathered parameter reaches its shards, unless it would round them") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    const DTensor x = Ones(world, mesh, {2, 2}, {Shard(0)});
    Writing sharded, rounded;
    for (Writing* module : {&sharded, &rounded}) {
      module->Bind(world, mesh);
      module->Initialize();
    }
    FullyShard(sharded, "fsdp");
    Sum(sharded(x)).Backward();
    Expect(sharded.scale.value().ToVector<float>() == std::vector<float>{2, 2});
    MixedPrecision(rounded, DType::kBF16);
    ExpectError([&] { rounded(x); }, {"parameter scale", "bf16", "value()"});
  });
}

TEST_CASE("a recomputation does not fill a buffer again") {
  OnRanks(1, [](World& world) {
    const DeviceMesh mesh{{"dp", 1}};
    Writing module;
    module.halves = false;
    module.Bind(world, mesh);
    module.Initialize();
    module.SetRecompute();
    const DTensor first = module(Full(world, mesh, {2}, {Replicate()}, 1));
    Sum(first + module(Full(world, mesh, {2}, {Replicate()}, 2))).Backward();
    ExpectEq(module.last.value().Item(), 2);
  });
}

TEST_CASE("the gradient of an f16 parameter is summed before it is narrowed") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    nn::Linear layer(1, 2, {.bias = false});
    layer.SetDType(DType::kF16);
    layer.Bind(world, mesh);
    FullyShard(layer, "fsdp", {.compute_dtype = DType::kF32});
    layer.Initialize();
    Sum(layer(FromVector<float>(world, mesh, {4, 1}, {Shard(0)}, {40000, 40000, -40000, -32000})))
        .Backward();
    const DTensor grad = layer.weight().value().grad();
    ExpectEq(grad.dtype(), DType::kF16);
    Expect(grad.ToVector<float>() == std::vector<float>{8000, 8000});
  });
}

// It runs `between` after its first layer, when the second has been gathered ahead.
class Interrupted : public Chain {
 public:
  Interrupted() : Chain(2, 2) {}
  std::function<void()> between;

 protected:
  Tensors Forward(const Tensors& inputs) override {
    const Tensors hidden = (*children()[0])(inputs);
    between();
    return (*children()[1])(hidden);
  }
};

TEST_CASE("a write to a parameter during a call is seen or refused, and never lost") {
  for (const bool tied : {false, true}) {
    OnRanks(2, [&](World& world) {
      const DeviceMesh mesh{{"fsdp", 2}};
      Interrupted chain;
      if (tied) chain.weight(1).TieTo(chain.weight(0));
      chain.Bind(world, mesh);
      FullyShard(chain, "fsdp");
      const auto fill = [&](int layer, double value) {
        chain.weight(layer).Fill(Tensor::Full(world.device(), {2, 2}, value, DType::kF32));
      };
      fill(0, 1);
      fill(1, 1);
      const NoGradScope no_grad(world);
      const auto run = [&] { return Mean(chain(Ones(world, mesh, {2, 2}, {Shard(0)}))).Item(); };
      chain.between = [&] { fill(1, 3); };
      if (tied) return ExpectError(run, {"0.weight was written after"});
      ExpectEq(run(), 12);
      chain.between = [&] {
        DTensor copy = *chain.weight(1);
        copy *= 2;
      };
      ExpectError(run, {"would be lost", "value()"});
    });
  }
}

// It reads its children's weights, and never calls them.
class Reading : public Chain {
 public:
  Reading() : Chain(4, 64) {}

 protected:
  Tensors Forward(const Tensors& inputs) override {
    DTensor x = inputs[0];
    for (int i = 0; i < 4; ++i) x = Linear(x, *weight(i));
    return {x};
  }
};

TEST_CASE("a weight that is gathered when it is read is not kept whole for backward") {
  OnRanks(2, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 2}};
    Reading module;
    module.Bind(world, mesh);
    module.Initialize();
    const DTensor x = Batch(world, mesh, 64);
    Sum(module(x)).Backward();
    const std::vector<float> expected = module.weight(0).value().grad().ToVector<float>();
    FullyShard(module, "fsdp");
    const int64_t before = world.device().memory().live_bytes;
    const DTensor y = module(x);
    Expect(world.device().memory().live_bytes - before < int64_t{64} * 64 * 4);
    Sum(y).Backward();
    Expect(module.weight(0).value().grad().ToVector<float>() == expected);
  });
}

}  // namespace
}  // namespace weft
