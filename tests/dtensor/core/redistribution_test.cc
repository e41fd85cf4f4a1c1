#include <catch2/catch_test_macros.hpp>
#include <map>
#include <numeric>
#include <random>

#include "tests/dtensor/core/on_mesh.h"
#include "weft/dtensor/plan/route.h"
#include "weft/dtensor/reshard.h"
#include "weft/io/json.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

using internal::PlanRedistribution;

Floats Counting(const Shape& shape) {
  Floats values(shape.product());
  std::iota(values.begin(), values.end(), 1);
  return values;
}

int64_t SumOverRanks(World& world, int64_t value) {
  const Tensor total = Tensor::FromVector<int64_t>(world.device(), {value}, {1});
  world.all().AllReduce(total);
  return total.ToVector<int64_t>()[0];
}

// Counting(shape) as `spec`. Sums have parts on every rank that cancel, and so do the others.
DTensor Source(World& world, const Spec& spec) {
  const DTensor whole =
      FromVector(world, spec.mesh(), spec.shape(), spec.placements(), Counting(spec.shape()));
  if (!whole.has_local()) return whole;
  const Dims at = spec.mesh().CoordinateOf(world.rank());
  int64_t offset = 0;
  for (int axis = 0; axis < at.size(); ++axis) {
    const Placement& placement = spec.placement(axis);
    if (!placement.is_partial()) continue;
    offset += IsLinear(placement.op())           ? 2 * at[axis] + 1 - spec.mesh().size(axis)
              : placement.op() == ReduceOp::kMax ? -at[axis]
                                                 : at[axis];
  }
  return DTensor::FromLocal(whole.ToLocal(spec.Reduced().placements()) + offset, spec.mesh(),
                            spec.shape(), spec.placements());
}

// Moves a tensor, checks its values, and returns the elements that all ranks received.
int64_t MoveAndCheck(World& world, const Spec& from, const Spec& to) {
  const DTensor source = Source(world, from);
  const int64_t before = world.traffic().elements_received;
  const DTensor moved = source.Redistribute(to.mesh(), to.placements());
  const int64_t received = SumOverRanks(world, world.traffic().elements_received - before);
  const std::string what = fmt::format("{} to {}", from, to);
  Expect(received == internal::ElementsReceived(PlanRedistribution(from, to)), "cost of " + what);
  if (moved.has_local()) {
    const Tensor shard = moved.Redistribute(moved.spec().Reduced()).local();
    const Tensor whole = Tensor::FromVector(world.device(), Counting(to.shape()), to.shape());
    Expect(shard.ToVector<float>() == whole.Narrow(moved.box()).ToVector<float>(), what);
  }
  return received;
}

class Draws {
 public:
  int Below(int limit) { return static_cast<int>(random_() % limit); }

  DeviceMesh Mesh(int ranks) {
    std::vector<MeshAxis> axes;
    int size = 1;
    for (int axis = Below(3); axis >= 0; --axis) {
      axes.push_back({std::string(1, "xyz"[axis]), 1 + Below(std::min(ranks / size, 4))});
      size *= axes.back().size;
    }
    std::vector<int> order(ranks);
    std::iota(order.begin(), order.end(), 0);
    if (Below(2) == 0) std::shuffle(order.begin(), order.end(), random_);
    order.resize(size);
    return {axes, order};
  }

  Spec On(const DeviceMesh& mesh, const Shape& shape) {
    const int family = Below(4);  // No Partial, sum and avg, max, or min.
    Spec spec(mesh, shape, Placements(mesh.ndim(), Replicate()));
    for (int axis = 0; axis < mesh.ndim(); ++axis) {
      const int kind = Below(5);
      if (kind < 3 && !shape.empty()) spec = spec.With(axis, Shard(Below(shape.size()), Below(3)));
      if (kind == 3 && family > 0) {
        spec = spec.With(axis, Partial(static_cast<ReduceOp>(family == 1 ? Below(2) : family)));
      }
    }
    return spec;
  }

 private:
  std::mt19937 random_{20};
};

void CheckRandomMoves(DeviceKind device) {
  constexpr int kRanks = 8;
  Launch({.ranks = kRanks, .device = device, .threads = 1, .strict = true}, [](World& world) {
    Draws draws;
    for (int trial = 0; trial < 300; ++trial) {
      Shape shape;
      for (int dim = draws.Below(4); dim > 0; --dim) shape.push_back(draws.Below(9));
      const DeviceMesh mesh = draws.Mesh(kRanks);
      const Spec from = draws.On(mesh, shape);
      const Spec to = draws.On(trial % 3 == 0 ? draws.Mesh(kRanks) : mesh, shape);
      const int64_t received = MoveAndCheck(world, from, to);
      if (from.has_partial() || to.has_partial()) continue;
      int64_t lacking = 0;
      for (int rank : to.mesh().ranks()) {
        const Box box = to.BoxOf(rank);
        lacking += box.elements();
        if (mesh.Contains(rank)) lacking -= Intersect(box, from.BoxOf(rank)).elements();
      }
      ExpectEq(received, lacking);
    }
  });
}

TEST_CASE("any layout goes to any other on any mesh, receiving what was quoted and no more") {
  CheckRandomMoves(DeviceKind::kCpu);
}

TEST_CASE("any layout goes to any other on a GPU") {
  if (FindGpus().names.empty()) SkipUnlessRequired("WEFT_REQUIRE_GPU", FindGpus().why_none);
  CheckRandomMoves(DeviceKind::kCuda);
}

TEST_CASE("the recorded changes of placements receive the least possible") {
  std::map<std::string, std::vector<internal::Json>> by_mesh;
  for (const std::string& line : CaseLines("redistribute.jsonl")) {
    const auto json = internal::Json::Parse(line, "redistribute.jsonl");
    by_mesh[json["mesh"].AsString()].push_back(json);
  }
  for (const auto& entry : by_mesh) {
    OnMesh(entry.first, [&](World& world, const DeviceMesh& mesh) {
      for (const internal::Json& json : entry.second) {
        const Spec from(mesh, json["shape"].AsDims(), ParsePlacements(json["from"].AsString()));
        ExpectEq(MoveAndCheck(world, from, from.With(ParsePlacements(json["to"].AsString()))),
                 json["least_elements_received"].AsInt());
      }
    });
  }
}

TEST_CASE("a move is named for the collective that it is") {
  const auto plan = [](std::string_view from, std::string_view to) {
    const Spec spec(DeviceMesh::Parse("x=2,y=2"), {8, 8}, ParsePlacements(from));
    std::vector<std::string> steps;
    for (const auto& step : PlanRedistribution(spec, spec.With(ParsePlacements(to)))) {
      if (step.communicates()) steps.push_back(fmt::format("{} {}", step.kind, step.axes));
    }
    return fmt::to_string(fmt::join(steps, "; "));
  };
  CHECK(plan("S0,S0", "S0,R") == "all_gather [1]");
  CHECK(plan("S0,S0", "R,S0") == "exchange [0, 1]");
  CHECK(plan("S0@1,S0@0", "R,S0") == "all_gather [0]");
  CHECK(plan("S0,R", "S1,R") == "all_to_all [0]");
  CHECK(plan("P,P", "S0,S0") == "reduce_scatter [0, 1]");
  CHECK(plan("P,P", "R,S1") == "reduce_scatter [1]; all_reduce [0]");
  CHECK(plan("P,R", "P,S0").empty());
  CHECK(plan("S0,R", "P,P").empty());
  CHECK(plan("S0,R", "P,S0").empty());
}

TEST_CASE("one rank of 16,384 trades only with those that hold its elements") {
  const Spec from = Spec::Parse("f32[16384,16384] on dp=128,tp=128 as S0,S1");
  const auto steps = PlanRedistribution(from, from.With({Shard(1), Shard(0)}));
  REQUIRE(steps.size() == 1);
  CHECK(steps[0].elements_received == (16384 - 128) * 128 * 128);
  const internal::Route route = internal::RouteOf(steps[0], 1);
  REQUIRE(route.receives.size() == 1);
  CHECK(route.group[route.receives[0].peer] == 128);
}

TEST_CASE("a mesh keeps its own order of ranks") {
  OnMesh("x=4@2,0,3,1", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = FromVector<float>(world, mesh, {4}, {Shard(0)}, {0, 1, 2, 3});
    ExpectEq(x.local().ToVector<float>()[0], Floats{1, 3, 0, 2}[world.rank()]);
    ExpectValues(x, {0, 1, 2, 3});
  });
}

TEST_CASE("a shard must be the rank's share of the global shape") {
  OnMesh("x=4", [](World& world, const DeviceMesh& mesh) {
    const Tensor rows = Tensor::Full(world.device(), {world.rank() < 3 ? 3 : 1, 2}, 1, DType::kF32);
    ExpectValues(Sum(DTensor::FromLocal(world, rows, mesh, {10, 2}, {Shard(0)})), {20});
  });
  const auto ragged = [](World& world, const DeviceMesh& mesh) {
    const Tensor part = Tensor::Full(world.device(), {2, world.rank() + 2}, 1, DType::kF32);
    DTensor::FromLocal(world, part, mesh, {2, 14}, {Shard(1)}).FullTensor();
  };
  ExpectError([&] { OnMesh("x=4", ragged); }, {"from_local", "must hold", "f32[2,14]"});
}

TEST_CASE("a rank outside the mesh has specs and no values") {
  OnMesh("x=3", [](World& world, const DeviceMesh&) {
    const DTensor x = Ones(world, DeviceMesh::Parse("x=2"), {4}, {Shard(0)});
    const DTensor total = Sum(x + x);
    ExpectEq(format_as(total.spec()), "f32[] on x=2 as P");
    if (world.rank() < 2) return ExpectEq(total.Item(), 8);
    ExpectError([&] { total.Item(); }, {"rank 2 is outside"});
  });
}

}  // namespace
}  // namespace weft::testing
