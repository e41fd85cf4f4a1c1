#include <malloc.h>

#include <catch2/catch_test_macros.hpp>

#include "tests/dtensor/core/on_mesh.h"
#include "weft/comm/dry_run.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/op.h"
#include "weft/kernels/trace.h"

namespace weft::testing {
namespace {

using internal::PlanCache;

std::string PlanOf(const Rule& rule, std::string_view mesh,
                   std::initializer_list<std::pair<Shape, std::string_view>> inputs) {
  std::vector<Spec> specs;
  for (const auto& [shape, placements] : inputs) {
    specs.emplace_back(DeviceMesh::Parse(mesh), shape, ParsePlacements(placements));
  }
  const internal::OpPlan plan = internal::Propagate(rule, specs);
  std::string text;
  for (const Spec& spec : plan.inputs) text += ToString(spec.placements()) + " ";
  return text + "-> " + ToString(plan.outputs[0].placements());
}

TEST_CASE("the cheapest valid sharding is chosen") {
  const Rule product = Rule("mk,kn->mn").Reduces("k").Linear({0}).Linear({1});
  CHECK(PlanOf(product, "x=2", {{{8, 8}, "S1"}, {{8, 8}, "R"}}) == "S1 S0 -> P");
  CHECK(PlanOf(product, "x=2", {{{8, 8}, "R"}, {{8, 8}, "P"}}) == "R P -> P");
  CHECK(PlanOf(product, "x=2", {{{64, 8}, "S0"}, {{8, 2}, "S1"}}) == "S0 R -> S0");
  CHECK(PlanOf(product, "x=2", {{{2, 8}, "S0"}, {{8, 64}, "S1"}}) == "R S1 -> S1");
  CHECK(PlanOf(Rule("a,a->a"), "x=2,y=2", {{{8}, "R,S0"}, {{8}, "S0@1,S0@0"}}) ==
        "S0@1,S0@0 S0@1,S0@0 -> S0@1,S0@0");
  CHECK(PlanOf(Rule("ab->ab").Whole("b"), "a=2,b=2,c=2,d=2,e=2,f=2,g=2,h=2",
               {{{256, 4}, "S0,S0,S0,S0,S0,S0,S0,S1"}}) ==
        "S0,S0,S0,S0,S0,S0,S0,S0 -> S0,S0,S0,S0,S0,S0,S0,S0");
}

TEST_CASE("a split survives a change of size only where ranks keep their elements") {
  const Rule merge = Rule("a_->a").OutputShape({12});
  CHECK(PlanOf(merge, "x=2", {{{4, 3}, "S0"}}) == "S0 -> S0");
  CHECK(PlanOf(merge, "x=2", {{{3, 4}, "S0"}}) == "R -> R");
}

TEST_CASE("a repeated op hits the cache, and a change of dtype, mesh or attribute does not") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const auto misses = [&](const DTensor& x, int dim) {
      const int64_t before = GetPlanCacheStats(world).misses;
      Sum(x, {dim});
      return GetPlanCacheStats(world).misses - before;
    };
    const Placements whole = {Replicate()};
    ExpectEq(misses(Ones(world, mesh, {4, 4}, whole), 0), 1);
    ExpectEq(misses(Ones(world, DeviceMesh::Parse("x=2"), {4, 4}, whole), 0), 0);
    ExpectEq(misses(Ones(world, mesh, {4, 4}, whole), 1), 1);
    ExpectEq(misses(Ones(world, mesh, {4, 4}, whole, DType::kF64), 0), 1);
    ExpectEq(misses(Ones(world, DeviceMesh::Parse("x=2@1,0"), {4, 4}, whole), 0), 1);
  });
}

TEST_CASE("answers stay right when every hash collides") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    internal::Context::Of(world).plans.IgnoreHashes();
    for (int dim : {0, 1, 0, 1}) {
      const DTensor x = FromVector<float>(world, mesh, {2, 2}, {Shard(dim)}, {1, 2, 3, 4});
      ExpectValues(Sum(x, {0}), {4, 6});
      ExpectValues(Sum(x, {1}), {3, 7});
      ExpectValues(x + x, {2, 4, 6, 8});
      ExpectValues(x * x, {1, 4, 9, 16});
    }
    Expect(GetPlanCacheStats(world).hits > 0);
  });
}

TEST_CASE("the cache is bounded, and keeps the plans that are in use") {
  struct Counted : PlanCache::Entry {
    Counted(int key, int& live) : Entry(nullptr), key(key), live(++live) {}
    ~Counted() override { --live; }
    int key;
    int& live;
  };
  int live = 0, lost = 0;
  PlanCache cache;
  for (int key = 0; key < 1'000'000; ++key) {
    cache.Insert(key, std::make_shared<Counted>(key, live));
    lost += cache.Find<Counted>(nullptr, 0, [](const Counted& c) { return c.key == 0; }) == nullptr;
  }
  CHECK(live == PlanCache::kCapacity);
  CHECK(lost == 0);
}

TEST_CASE("a million distinct shapes leave the heap flat") {
  OnMesh("x=1", [](World& world, const DeviceMesh& mesh) {
    const DTensor one = Ones(world, mesh, {1}, {Replicate()});
    const auto heap_after = [&](int64_t from, int64_t to) {
      for (int64_t size = from; size < to; ++size) Expand(one, {size});
      return mallinfo2().uordblks;
    };
    const size_t early = heap_after(2, 10'000);
    Expect(heap_after(10'000, 1'000'000) < early + 100'000);
    Expect(GetPlanCacheStats(world).misses > 999'000);
  });
}

struct EveryKindOfField {
  int number;
  Dims dims;
  std::string text;
  Runtime<double> changes;
};

TEST_CASE("every field of an op is in its key, apart from run-time ones") {
  const EveryKindOfField op = {1, {2}, "c", {4}};
  const auto same = [&](const EveryKindOfField& other) {
    return boost::pfr::structure_tie(op) == boost::pfr::structure_tie(other);
  };
  CHECK(same({1, {2}, "c", {5}}));
  CHECK_FALSE(same({0, {2}, "c", {4}}));
  CHECK_FALSE(same({1, {2, 2}, "c", {4}}));
  CHECK_FALSE(same({1, {2}, "d", {4}}));
  CHECK(*internal::KeyOf(op).changes == 0);
}

TEST_CASE("a strict scope shows the plan that it refuses, and the world stays usable") {
  OnMesh("tp=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor rows = Ones(world, mesh, {2, 2}, {Shard(0)});
    const DTensor columns = Ones(world, mesh, {2, 2}, {Shard(1)});
    const StrictScope strict(world);
    ExpectError([&] { rows + columns; }, {"add", "all_to_all over tp", "strict"});
    ExpectValues(rows + columns.Redistribute("tp", Shard(0)), {2, 2, 2, 2});
  });
}

TEST_CASE("errors name the op and the specs") {
  OnMesh("tp=2", [](World& world, const DeviceMesh& mesh) {
    const DTensor a = Ones(world, mesh, {8, 16}, {Shard(1)});
    ExpectError([&] { Matmul(a, Ones(world, mesh, {12, 4}, {Shard(0)})); },
                {"matmul: inner sizes differ: f32[8,16] as S1 and f32[12,4] as S0, on tp=2"});
    ExpectError([&] { a + Ones(world, DeviceMesh::Parse("dp=2"), {8, 16}, {Shard(1)}); },
                {"add", "different meshes", "on tp=2", "on dp=2"});
    ExpectError([&] { Ones(world, DeviceMesh::Parse("tp=3"), {1}, {Replicate()}); },
                {"tp=3", "the world has 2"});
  });
}

TEST_CASE("printing gives the global value") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    const std::string text =
        format_as(Sum(FromVector<float>(world, mesh, {2}, {Shard(0)}, {5, 2})));
    Expect(text.starts_with("f32[] on x=2 as P") && text.find('7') != text.npos, text);
  });
}

TEST_CASE("working out specs alone leaves the values of a written tensor as they were") {
  OnMesh("x=2", [](World& world, const DeviceMesh& mesh) {
    DTensor buffer = Ones(world, mesh, {2}, {Shard(0)});
    {
      const internal::SpecsOnlyScope specs_only(internal::Context::Of(world));
      buffer += 1;
      UpdateSlice(buffer, 0, 0, Zeros(world, mesh, {1}, {Replicate()}));
    }
    ExpectValues(buffer, {1, 1});
  });
}

TEST_CASE("a network op given a dim that is out of range names the spec") {
  OnMesh("x=1", [](World& world, const DeviceMesh& mesh) {
    const DTensor x = Ones(world, mesh, {2, 2}, {Shard(0)});
    const std::string spec = format_as(x.spec());
    ExpectError([&] { Softmax(x, 2); }, {"softmax", spec});
    ExpectError([&] { Rotary(x, x, 0, 2); }, {"rotary", spec});
    ExpectError([&] { CrossEntropy(x, x, {.dim = 2}); }, {"cross_entropy", spec});
  });
}

struct Untraced {
  static constexpr std::string_view kName = "untraced";
  Rule MakeRule(Specs) const { return Rule("ab,b->ab"); }
  void Run(const Shards&) const {}
};

TEST_CASE("an op that calls no kernel is charged for its inputs and outputs") {
  const Trace trace = DryRun({.ranks = 2}, [](World& world) {
    const DeviceMesh mesh{{"x", 2}};
    const DTensor x = Zeros(world, mesh, {6, 5}, {Shard(0)});
    Apply(Untraced{}, x, Zeros(world, mesh, {5}, {Replicate()}));
    Relu(x);
  });
  const Tracer& tracer = trace.ranks.front();
  std::vector<int64_t> bytes;
  for (const TraceEvent& event : tracer.events()) {
    if (event.kind != TraceEvent::Kind::kKernel || tracer.text(event.name) == "fill") continue;
    if (bytes.empty()) CHECK(tracer.text(event.name) == "untraced");
    bytes.push_back(event.bytes);
  }
  CHECK(bytes == std::vector<int64_t>{(15 + 5 + 15) * 4, (15 + 15) * 4});
}

}  // namespace
}  // namespace weft::testing
