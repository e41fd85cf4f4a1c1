// Attention over split positions, against the same call on whole tensors.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <numeric>
#include <random>

#include "weft/comm/dry_run.h"
#include "weft/comm/launch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

using Kind = TraceEvent::Kind;

// Each axis of a mesh splits the positions, the rows or the heads.
void CompareWithWholeTensors(World& world, const DeviceMesh& mesh, const Placements& split,
                             std::mt19937& random) {
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const int64_t batch = 1 + below(3), queries = 1 + below(40);
  const int64_t keys = below(4) == 0 ? 1 + below(40) : queries;
  const DType dtype = below(2) == 0 ? DType::kF32 : DType::kF64;
  const Placements whole(mesh.ndim(), Replicate());
  const auto integers = [&](const Shape& shape, int64_t bound) {
    return Cast(Rand(world, mesh, shape, whole) * bound, DType::kI64);
  };
  AttentionOptions options = {.causal = below(4) > 0,
                              .first_query = below(3) == 0 ? below(5) : 0,
                              .dropout = below(2) == 0 ? 0.3 : 0,
                              .window = below(3) == 0 ? below(12) : 0};
  if (below(5) == 0) options.positions = integers({batch, queries}, keys);
  if (below(4) == 0) options.lengths = integers({batch}, keys + 1);
  if (below(3) == 0) options.documents = Cumsum(Eq(integers({batch, keys}, 6), 0), 1);
  const Shape shape = {batch, queries, 2, 2, 3};
  std::vector<DTensor> inputs;
  for (const Shape& size : {shape, Shape{batch, keys, 2, 3}, Shape{batch, keys, 2, 3}}) {
    inputs.push_back(Randn(world, mesh, size, whole, dtype));
  }
  if (below(3) == 0) {
    const Shape size = {batch, below(3) == 0 ? 1 : queries, 2, 1, keys};
    inputs.push_back(Randn(world, mesh, size, whole, dtype));
  }
  const DTensor dy = Randn(world, mesh, shape, whole, dtype);
  const bool split_masks = below(2) == 0;
  const int64_t step = below(1000);

  const auto run = [&](const Placements& placements) {
    const auto mask_layout = [&](const DTensor& mask) {
      if (!mask.defined() || !split_masks || mask.size(1) == 1) return mask;
      Placements own = placements;
      for (Placement& one : own)
        one = one.is_shard() && one.dim() < mask.ndim() ? one : Replicate();
      return mask.Redistribute(own);
    };
    std::vector<DTensor> leaves;
    for (const DTensor& input : inputs) {
      const DTensor placed =
          leaves.size() < 3 ? input.Redistribute(placements) : mask_layout(input);
      leaves.push_back(placed.Detach().RequireGrad());
    }
    AttentionOptions own = options;
    own.positions = mask_layout(own.positions);
    own.documents = mask_layout(own.documents);
    if (leaves.size() > 3) own.mask = leaves[3];
    const DTensor own_dy = dy.Redistribute(placements);
    SetRandomPosition(world, {.step = step});
    const StrictScope strict(world);
    std::vector<DTensor> results = {Attention(leaves[0], leaves[1], leaves[2], own)};
    Expect(results[0].spec() == own_dy.spec(), "the result is placed like the query");
    results[0].Backward(own_dy);
    for (const DTensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
  const std::vector<DTensor> actual = run(split), expected = run(whole);
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = Norm(actual[i] - expected[i]).Item();
    Expect(error < (dtype == DType::kF32 ? 5e-5 : 1e-12), fmt::format("{} is off by {}", i, error));
  }
}

TEST_CASE("split positions give the whole answer, for any length, mask and dropout", "[devices]") {
  const DeviceKind device = EachDevice();
  for (const auto& [axes, layout] : {std::pair{"cp=2", "S1"},
                                     {"cp=7", "S1"},
                                     {"a=2,b=3", "S1@1,S1@0"},
                                     {"tp=3,cp=2", "S2,S1"},
                                     {"cp=3,dp=2", "S1,S0"}}) {
    CAPTURE(axes);
    const DeviceMesh mesh = DeviceMesh::Parse(axes);
    const Placements split = ParsePlacements(layout);
    CHECK_NOTHROW(Launch({.ranks = mesh.size(), .device = device, .threads = 1, .strict = true},
                         [&](World& world) {
                           std::mt19937 random(mesh.size());
                           for (int i = 0; i < 40; ++i)
                             CompareWithWholeTensors(world, mesh, split, random);
                         }));
  }
}

// Traces every rank through one forward and one backward pass over one row.
Trace TraceAttention(int ranks, int64_t length, const AttentionOptions& options) {
  const DeviceMesh mesh({{"cp", ranks}});
  return DryRun({.ranks = ranks, .traced = {mesh.ranks().begin(), mesh.ranks().end()}},
                [&](World& world) {
                  const DTensor q = Ones(world, mesh, {1, length, 1, 4, 8}, {Shard(1)});
                  const DTensor k = Ones(world, mesh, {1, length, 1, 8}, {Shard(1)});
                  Sum(Attention(q.RequireGrad(), k.RequireGrad(), k, options)).Backward();
                });
}

int64_t Total(const Tracer& rank, Kind kind, int64_t TraceEvent::* field) {
  int64_t total = 0;
  for (const TraceEvent& event : rank.events()) total += event.kind == kind ? event.*field : 0;
  return total;
}

TEST_CASE("causal work is even across ranks, and none is done twice") {
  for (const auto& [ranks, length] : {std::pair{2, 101}, {3, 500}, {4, 1001}, {16, 131072}}) {
    CAPTURE(ranks, length);
    std::vector<int64_t> flops;
    for (const Tracer& rank : TraceAttention(ranks, length, {.causal = true}).ranks) {
      flops.push_back(Total(rank, Kind::kKernel, &TraceEvent::flops));
    }
    CHECK(std::ranges::max(flops) <= std::ranges::min(flops) * 1.1);
    // Seven products of two FLOPs, for each of a pair's 4 * 8 elements.
    const int64_t pairs = int64_t{length} * (length + 1) / 2;
    CHECK(std::reduce(flops.begin(), flops.end()) == 14 * 32 * pairs);
  }
}

TEST_CASE("under a window, a rank receives only the keys that it sees") {
  const Trace trace = TraceAttention(4, 4000, {.causal = true, .window = 11});
  // Keys and values arrive in both passes, and their gradients return.
  CHECK(Total(trace.ranks[1], Kind::kCollective, &TraceEvent::elements) == 3 * 2 * 10 * 8);
}

TEST_CASE("keys travel while attention computes") {
  const Trace trace = TraceAttention(8, 8000, {});
  const Tracer& rank = trace.ranks[3];
  const std::vector<TraceEvent>& events = rank.events();
  const auto attends = [](const TraceEvent& event) { return event.flops > 0; };
  const int64_t last_kernel =
      events.rend() - std::ranges::find_if(events.rbegin(), events.rend(), attends);
  int hidden = 0;
  for (int64_t i = 0; i < std::ssize(events); ++i) {
    if (events[i].kind != Kind::kWait || events[i].id >= last_kernel) continue;
    CHECK(std::any_of(events.begin() + events[i].id, events.begin() + i, attends));
    ++hidden;
  }
  CHECK(hidden == 4 + 4 + 3);
}

TEST_CASE("a batch of one row is not moved to one rank, although that takes the fewest bytes") {
  CHECK_NOTHROW(Launch({.ranks = 4}, [](World& world) {
    const DeviceMesh mesh({{"x", 4}});
    const DTensor split = Ones(world, mesh, {1, 1, 64, 8}, {Shard(2)});
    const DTensor whole = Ones(world, mesh, {1, 1, 64, 8}, {Replicate()});
    ExpectEq(ScaledDotProductAttention(split, split, whole).local().elements(), 64 * 8 / 4);
  }));
}

}  // namespace
}  // namespace weft::testing
