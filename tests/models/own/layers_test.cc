#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "recorded.h"
#include "weft/tests/support/devices.h"

namespace weft::testing {
namespace {

using Tensors = nn::Module::Tensors;
using Ids = std::vector<int64_t>;

// The first axis splits the batch.
template <typename T>
DTensor Batch(World& world, const DeviceMesh& mesh, const Shape& shape,
              const std::vector<T>& values) {
  return FromVector(world, mesh, shape, {Shard(0), Replicate()}, values);
}

Doubles OutputAndGradients(nn::Module& module, const Tensors& inputs) {
  const DTensor output = module(inputs)[0];
  const DTensor whole = output.Redistribute(output.spec().Replicated());
  Sum(whole * FromVector(whole.world(), whole.mesh(), whole.shape(), whole.placements(),
                         Wave(whole.shape(), 50)))
      .Backward();
  Doubles values;
  AppendValues(values, whole);
  for (const nn::Parameter* parameter : module.Parameters()) {
    AppendValues(values, parameter->value().grad());
  }
  return values;
}

TEST_CASE("EmbeddingBag gives PyTorch's answers however its table is split", "[devices]") {
  const DeviceKind device = EachDevice();
  const std::string name =
      GENERATE("sum", "mean", "max", "sum offsets", "mean offsets", "sum weights");
  const bool sparse = GENERATE(false, true);
  const int split = GENERATE(0, 1, 2, 3, 4);
  CAPTURE(name, sparse, split);
  const nn::BagMode mode = name.starts_with("sum")    ? nn::BagMode::kSum
                           : name.starts_with("mean") ? nn::BagMode::kMean
                                                      : nn::BagMode::kMax;
  const auto expected = Recorded("bags", name).As<Doubles>();
  Launch({.ranks = 6, .device = device, .strict = true}, [&](World& world) {
    const DeviceMesh mesh = DeviceMesh::Parse("dp=3,tp=2");
    nn::EmbeddingBag bag(7, 3, mode, {.padding_row = 0, .sparse = sparse});
    bag.SetDType(DType::kF64);
    bag.Bind(world, mesh);
    if (split > 0) Parallelize(bag, "tp", {{"", split % 2 == 1 ? RowWise() : ColumnWise()}});
    if (split == 3) FullyShard(bag, "dp");
    if (split == 4 && sparse) bag.weight().Place("dp", Shard(1));
    FillWithWaves(world, bag);
    Tensors inputs = {Batch(world, mesh, {5, 3}, Ids{1, 4, 4, 0, 0, 0, 6, 0, 2, 3, 5, 0, 5, 1, 2})};
    if (name.ends_with("offsets")) {
      inputs = {Batch(world, mesh, {7}, Ids{1, 4, 4, 6, 0, 2, 3}),
                Batch(world, mesh, {5}, Ids{0, 3, 3, 5, 7})};
    }
    if (name.ends_with("weights")) inputs.push_back(Batch(world, mesh, {5, 3}, Wave({5, 3}, 9)));
    const StrictScope strict(world);
    ExpectNear(OutputAndGradients(bag, inputs), expected, 1e-10);
  });
}

TEST_CASE("MultiHeadAttention gives PyTorch's answers with its heads split", "[devices]") {
  const DeviceKind device = EachDevice();
  const std::string name = GENERATE("lengths", "causal", "cross");
  const DeviceMesh mesh = DeviceMesh::Parse(GENERATE("dp=1,tp=1", "dp=2,tp=2", "dp=1,tp=4"));
  CAPTURE(name, format_as(mesh));
  const auto expected = Recorded("attention", name).As<Doubles>();
  Launch({.ranks = mesh.size(), .device = device, .strict = true}, [&](World& world) {
    nn::MultiHeadAttention attention(6, 3, {.causal = name == "causal"});
    attention.SetDType(DType::kF64);
    attention.Bind(world, mesh);
    Parallelize(attention, "tp", {{"", HeadParallel()}});
    FillWithWaves(world, attention);
    Tensors inputs = {Batch(world, mesh, {3, 4, 6}, Wave({3, 4, 6}, 20))};
    if (name == "lengths") inputs.push_back(Batch(world, mesh, {3}, Ids{4, 1, 3}));
    if (name == "cross") {
      inputs.push_back(Batch(world, mesh, {3, 4, 5}, Wave({3, 4, 5}, 22)) > -0.3);
      inputs.push_back(Batch(world, mesh, {3, 5, 6}, Wave({3, 5, 6}, 21)));
    }
    const StrictScope strict(world);
    ExpectNear(OutputAndGradients(attention, inputs), expected, 1e-10);
  });
}

TEST_CASE("layers say what is wrong with their sizes and inputs") {
  ExpectError([] { nn::MultiHeadAttention(10, 4); }, {"4 heads", "10"});
  ExpectError([] { nn::MultiHeadAttention(8, 4, {.kv_heads = 3}); }, {"3 heads of keys"});
  Launch({}, [](World& world) {
    const DeviceMesh mesh = DeviceMesh::Parse("dp=1,tp=1");
    nn::EmbeddingBag bag(7, 3, nn::BagMode::kMean, {.sparse = true});
    bag.Bind(world, mesh);
    bag.Initialize();
    const DTensor ids = Batch(world, mesh, {1, 2}, Ids{1, 7}), flat = Flatten(ids);
    ExpectError([&] { bag(flat); }, {"offsets", "i64[2]"});
    ExpectError([&] { bag({ids, Cast(ids, DType::kF32)}); }, {"weights only for kSum"});
    ExpectError([&] { bag(ids); }, {"7"});
    const DTensor good = Batch(world, mesh, {3}, Ids{1, 2, 3});
    ExpectError([&] { bag({good, Batch(world, mesh, {2}, Ids{0, 4})}); }, {"offsets", "4"});
    ExpectError([&] { bag({good, Batch(world, mesh, {2}, Ids{1, 2})}); }, {"start at 0"});
    ExpectError([&] { bag({good, Batch(world, mesh, {3}, Ids{0, 2, 1})}); }, {"never fall"});
  });
}

// No private name of Module may hide a user's class.
struct Member {};
struct Prefix {};
struct Describe {};

class Towers : public nn::Module {
 public:
  Towers() {
    for (int i = 0; i < 2; ++i) layers.Emplace<nn::Linear>(4, 4, nn::LinearOptions{.bias = false});
    heads.Emplace<nn::Linear>("price", 4, 1).weight().Freeze();
    heads.Insert("kind", std::make_shared<nn::Relu>());
  }

  nn::ModuleList& layers = Add<nn::ModuleList>("layers");
  nn::ModuleDict& heads = Add<nn::ModuleDict>("heads");
  std::tuple<Member, Prefix, Describe> own;

 private:
  Tensors Forward(const Tensors& in) override { return heads["price"](layers[1](layers[0](in))); }
};

TEST_CASE("lists and dicts name their modules, and a module prints as a tree") {
  Launch({.ranks = 2}, [](World& world) {
    Towers towers;
    ExpectEq(fmt::to_string(towers.layers),
             "ModuleList\n  0: Linear\n    weight: f32[4,4]\n  1: Linear\n    weight: f32[4,4]");
    const DeviceMesh mesh({{"tp", 2}});
    towers.Bind(world, mesh);
    Parallelize(towers, "tp", {{"layers.0", ColumnWise()}, {"layers.1", RowWise()}});
    ExpectEq(fmt::to_string(towers), R"(Towers
  layers: ModuleList
    0: Linear
      weight: f32[4,4] on tp=2 as S0
    1: Linear
      weight: f32[4,4] on tp=2 as S1
  heads: ModuleDict
    price: Linear
      weight: f32[1,4] on tp=2 as R (frozen)
      bias: f32[1] on tp=2 as R
    kind: Relu)");
    towers.Initialize();
    const DTensor x = Ones(world, mesh, {3, 4}, {Replicate()});
    ExpectEq(towers(x).shape(), Shape{3, 1});
    Expect(towers.heads.contains("kind") && !towers.heads.contains("size"));
    ExpectError([&] { towers.heads["size"]; }, {"size", "price, kind"});
    ExpectError([&] { towers.layers[2]; }, {"holds 2"});
    ExpectError([&] { towers.layers(x); }, {"layers", "Sequential"});
  });
}

}  // namespace
}  // namespace weft::testing
