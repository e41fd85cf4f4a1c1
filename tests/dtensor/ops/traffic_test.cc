#include <catch2/catch_test_macros.hpp>
#include <map>

#include "run_case.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/io/json.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

using internal::Json;

struct RecordedCall {
  OpCase call;
  std::vector<Placements> layouts;
  Shape output_shape;
};

RecordedCall ReadCall(const Json& json, Dice& dice) {
  RecordedCall recorded = {{&op_table::FindOp(json.Get<std::string>("op"))}};
  recorded.output_shape = json["output_shape"].AsDims();
  for (const Json& input : json["inputs"].items()) {
    Array& array = recorded.call.inputs.emplace_back(input["shape"].AsDims());
    while (std::ssize(array.values) < array.shape.product())
      array.values.push_back(dice.Real(1, 2));
    recorded.layouts.push_back(ParsePlacements(input.Get<std::string>("placements")));
  }
  for (const char* key : {"dim", "dims", "to"}) {
    if (json.Has(key)) recorded.call.settings.push_back(fmt::format("{}={}", key, json[key]));
  }
  return recorded;
}

TEST_CASE("what PyTorch runs with no collective needs none") {
  std::map<std::string, std::vector<RecordedCall>> by_mesh;
  Dice dice(0);
  for (const std::string& line : CaseLines("no_traffic_ops.jsonl")) {
    const Json json = Json::Parse(line, "a case");
    by_mesh[json.Get<std::string>("mesh")].push_back(ReadCall(json, dice));
  }
  REQUIRE(!by_mesh.empty());
  for (const auto& [text, calls] : by_mesh) {
    const DeviceMesh mesh = DeviceMesh::Parse(text);
    OnMesh(mesh, DeviceKind::kCpu, [&](World& world) {
      for (const auto& [call, layouts, output_shape] : calls) {
        DTensors inputs;
        for (size_t i = 0; i < layouts.size(); ++i) {
          inputs.push_back(Place(world, call.inputs[i], mesh, layouts[i]));
        }
        const int64_t before = world.traffic().collectives;
        const DTensor output = call.op->call(inputs, call.ReadSettings())[0];
        // PyTorch scales a pending sum part by part, which can give NaN for infinity.
        const bool scales_sum = (call.op->name() == "mul" || call.op->name() == "div") &&
                                inputs.size() == 2 &&
                                (inputs[0].spec().has_partial() || inputs[1].spec().has_partial());
        Expect(scales_sum || world.traffic().collectives == before, Describe(call, mesh, layouts));
        ExpectEq(output.shape(), output_shape);
        ExpectEq(Difference(Read(output), RunOnOneDevice(world, call).outputs[0], 1e-12), "");
      }
    });
  }
}

TEST_CASE("statistics of a split dim cost the same however long it is, under a strict scope") {
  using Fn = DTensor (*)(const DTensor&);
  const std::map<std::string, Fn> ops = {
      {"softmax", [](const DTensor& x) { return Softmax(x, 1); }},
      {"log_softmax", [](const DTensor& x) { return LogSoftmax(x, 1); }},
      {"layer_norm", [](const DTensor& x) { return LayerNorm(x); }},
      {"rms_norm", [](const DTensor& x) { return RmsNorm(x); }},
      {"cross_entropy", [](const DTensor& x) { return CrossEntropy(x, ArgMin(x, 1)); }},
      {"argmax", [](const DTensor& x) { return x * ArgMax(x, 1, true) * ArgMax(x); }},
      {"max", [](const DTensor& x) { return x * Max(x, 1, true).values; }},
      {"amax", [](const DTensor& x) { return Amax(x, {1}).Redistribute({Replicate()}); }},
      {"var", [](const DTensor& x) { return x * Var(x, {1}, true); }},
      {"norm", [](const DTensor& x) { return x / Norm(x, 2, {1}, true) / Norm(x, 3); }},
      {"logsumexp", [](const DTensor& x) { return x - LogSumExp(x, {1}, true); }},
      {"cumsum", [](const DTensor& x) { return Cumsum(x, 1); }},
      {"prod", [](const DTensor& x) { return Prod(x, {1}); }},
      {"cumprod", [](const DTensor& x) { return Cumprod(x, 1); }},
      {"label smoothing",
       [](const DTensor& x) { return CrossEntropy(x, ArgMin(x, 1), {.label_smoothing = 0.1}); }},
      {"topk", [](const DTensor& x) { return TopK(x, 3).values; }},
  };
  const DeviceMesh mesh({{"tp", 3}});
  OnMesh(mesh, EachDevice(), [&](World& world) {
    const StrictScope strict(world);
    for (const auto& [name, op] : ops) {
      const auto received = [&](int64_t length) {
        const DTensor x = Randn(world, mesh, {6, length}, {Shard(1)}).RequireGrad();
        const int64_t before = world.traffic().elements_received;
        Sum(op(x)).Backward();
        return world.traffic().elements_received - before;
      };
      const int64_t elements = received(101);
      Expect(elements > 0 && elements < 6 * 20 && received(1009) == elements, name);
    }
  });
}

TEST_CASE("slices and joins along a split dim receive only what each rank lacks") {
  const DeviceMesh mesh({{"x", 2}});
  OnMesh(mesh, EachDevice(), [&](World& world) {
    const DTensor x = Arange(world, mesh, 0, 8, {Shard(0)});
    const auto expect_received = [&](const auto& op, std::array<int64_t, 2> by_rank) {
      const int64_t before = world.traffic().elements_received;
      op();
      ExpectEq(world.traffic().elements_received - before, by_rank[world.rank()]);
    };
    expect_received([&] { Slice(x, 0, 2); }, {1, 0});  // Rank 0 needs 2, 3 and 4.
    expect_received([&] { Pad(x, {2, 0}); }, {0, 1});  // Rank 1 needs 3 to 7.
    expect_received([&] { Cat({x, x}); }, {4, 4});     // Each needs all of x.
    expect_received([&] { Slice(x, 0, 0, 8); }, {0, 0});
    expect_received([&] { Roll(x, {1}, {0}); }, {1, 1});
    expect_received([&] { Roll(x, {-3}); }, {3, 3});
    expect_received([&] { Roll(x, {8}, {0}); }, {0, 0});
    expect_received([&] { Flip(x, {0}); }, {4, 4});
    expect_received([&] { Repeat(x, {1000}); }, {4, 4});
    // Rank 0 holds rows 0, 1 and 2, and keeps the last of them in a flip.
    const DTensor rows = Zeros(world, mesh, {5, 3}, {Shard(0)});
    expect_received([&] { Flip(rows, {0, 1}); }, {6, 6});
    expect_received([&] { Roll(rows, {1}); }, {1, 1});
  });
}

TEST_CASE("of equally cheap layouts, attention takes the one that shares the work") {
  const DeviceMesh mesh({{"cp", 4}});
  OnMesh(mesh, DeviceKind::kCpu, [&](World& world) {
    const DTensor query = Randn(world, mesh, {1, 16, 4, 2, 4}, {Shard(1)});
    const DTensor key = Randn(world, mesh, {1, 16, 4, 4}, {Shard(1)});
    ExpectEq(Attention(query, key, key).local().elements(), query.shape().product() / 4);
  });
}

}  // namespace
}  // namespace weft::testing
