#include "weft/dtensor/parallel/bucketed_reshard.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "weft/comm/launch.h"
#include "weft/tests/comm/nccl_checker/nccl_checker.h"
#include "weft/tests/support/expect.h"

namespace weft::internal {
namespace {

using testing::Expect;
using testing::ExpectEq;

// This rank's box of a tensor that counts from 1. Every number is exact in bf16.
std::vector<float> Counting(World& world, const Spec& spec) {
  std::vector<float> values(spec.shape().product());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(1 + i % 100);
  return Tensor::FromVector(world.device(), values, spec.shape())
      .Narrow(spec.BoxOf(world.rank()))
      .ToVector<float>();
}

// That tensor as `spec`. Along a Partial axis, the ranks' parts have offsets that cancel.
DTensor Source(World& world, const Spec& spec) {
  const Dims at = spec.mesh().CoordinateOf(world.rank());
  float share = 1, offset = 0;
  for (int axis = 0; axis < at.size(); ++axis) {
    if (!spec.placement(axis).is_partial()) continue;
    if (spec.placement(axis).op() == ReduceOp::kSum && at[axis] > 0) share = 0;
    offset += static_cast<float>(2 * at[axis] + 1 - spec.mesh().size(axis));
  }
  std::vector<float> values = Counting(world, spec);
  for (float& value : values) value = value * share + offset;
  const Tensor local = Tensor::FromVector(world.device(), values, spec.BoxAt(at).shape);
  return DTensor::FromLocal(world, local.Cast(spec.dtype()), spec.mesh(), spec.shape(),
                            spec.placements());
}

void ExpectCounting(const DTensor& tensor, const Spec& spec) {
  ExpectEq(tensor.spec(), spec);
  Expect(tensor.local().ToVector<float>() == Counting(tensor.world(), spec), format_as(spec));
}

// Moves tensors between these specs at once, checks them, and returns the number of collectives.
int64_t MoveAll(World& world, const std::vector<std::pair<Spec, Spec>>& pairs) {
  std::vector<BucketedReshard::Move> moves;
  for (const auto& [from, to] : pairs) moves.push_back({Source(world, from), to});
  const int64_t before = world.traffic().collectives;
  const std::vector<DTensor> results = BucketedReshard(std::move(moves)).Wait();
  for (size_t i = 0; i < pairs.size(); ++i) ExpectCounting(results[i], pairs[i].second);
  return world.traffic().collectives - before;
}

TEST_CASE("a started reshard gives its result when awaited") {
  Launch({.ranks = 3, .threads = 1, .strict = true}, [](World& world) {
    const Spec spec({{"x", 3}}, {4}, {Partial(ReduceOp::kAvg)}), split = spec.With(0, Shard(0));
    BucketedReshard first({{Source(world, spec), split}, {Source(world, spec), split}});
    BucketedReshard second({{DTensor(), spec}, {Source(world, spec), spec.Replicated()}});
    const std::vector<DTensor> later = second.Wait();
    for (const DTensor& result : first.Wait()) ExpectCounting(result, split);
    Expect(!later[0].defined());
    ExpectCounting(later[1], spec.Replicated());
  });
}

TEST_CASE("uneven, empty and nested shards share one of NCCL's own collectives") {
  testing::LaunchOnNcclChecker({.ranks = 8, .threads = 1, .strict = true}, [](World& world) {
    const DeviceMesh mesh{{"fsdp", 4}, {"tp", 2}};
    std::vector<std::pair<Spec, Spec>> gathers, scatters;
    for (const Spec& stored :
         {Spec(mesh, {13, 3}, {Shard(0, 1), Shard(0, 0)}), Spec(mesh, {2}, {Shard(0), Replicate()}),
          Spec(mesh, {3, 9}, {Shard(1), Shard(0)})}) {
      const Spec compute = stored.With(0, Replicate()).With(DType::kBF16);
      gathers.emplace_back(stored, compute);
      scatters.emplace_back(compute.With(0, Partial()), stored);
    }
    ExpectEq(MoveAll(world, gathers), 1);
    ExpectEq(MoveAll(world, scatters), 1);
    ExpectEq(testing::NcclCallCount("AllGather"), 1);
    ExpectEq(testing::NcclCallCount("ReduceScatter"), 1);
  });
}

TEST_CASE("a large shard is gathered alone, straight into its result") {
  Launch({.ranks = 2, .threads = 1, .strict = true}, [](World& world) {
    const Spec small({{"x", 2}}, {4}, {Shard(0)});
    const Spec large = small.WithShape({BucketedReshard::kMaxPackedShardBytes});
    const DTensor a = Source(world, small), b = Source(world, large);
    world.device().ResetPeak();
    const int64_t before = world.device().memory().live_bytes;
    BucketedReshard({{a, small.Replicated()}, {b, large.Replicated()}, {a, small.Replicated()}})
        .Wait();
    ExpectEq(world.traffic().collectives, 2);
    Expect(world.device().memory().peak_bytes - before < 5 * large.shape()[0]);
  });
}

TEST_CASE("random sets of moves keep their values") {
  Launch({.ranks = 6, .threads = 1, .strict = true}, [](World& world) {
    const DeviceMesh mesh{{"a", 2}, {"b", 3}, {"c", 1}};
    std::mt19937 random(1);
    const auto below = [&](int end) { return static_cast<int>(random() % end); };
    const auto draw = [&](const Shape& shape, bool may_be_partial) {
      Spec spec(mesh, shape, Placements(3, Replicate()), below(4) == 0 ? DType::kF64 : DType::kF32);
      for (int i = 0, first = below(3); i < 3; ++i) {
        const int axis = (first + i) % 3, choice = below(3);
        if (choice == 0 && !shape.empty()) spec = spec.With(axis, Shard(below(shape.size())));
        if (choice == 1 && may_be_partial) spec = spec.With(axis, Partial());
      }
      return spec;
    };
    for (int round = 0; round < 60; ++round) {
      std::vector<std::pair<Spec, Spec>> pairs;
      for (int i = 0; i < 24; ++i) {
        Shape shape = Shape::Filled(below(4), 0);
        for (int64_t& size : shape) size = below(9);
        const Spec from = draw(shape, true);
        pairs.emplace_back(from, draw(shape, false));
      }
      MoveAll(world, pairs);
    }
  });
}

}  // namespace
}  // namespace weft::internal
