// Small inputs that sharded systems are known to get wrong, with answers worked out from the maths.

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

#include "run_case.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/scopes.h"
#include "weft/tests/support/expect.h"

namespace weft::testing {
namespace {

using Row = std::vector<double>;
using enum DType;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// One rank of a mesh with one axis.
struct Rank {
  World& world;
  DeviceMesh mesh;

  DTensor Make(const Shape& shape, const Row& values, Placement placement = Shard(0),
               DType dtype = kF64) const {
    return Place(world, {shape, dtype, values}, mesh, {placement});
  }
  DTensor Vector(const Row& values, DType dtype = kF64) const {
    return Make({std::ssize(values)}, values, Shard(0), dtype);
  }
};

void OnRanks(int count, const std::function<void(const Rank&)>& program) {
  const DeviceMesh mesh({{"x", count}});
  OnMesh(mesh, EachDevice(), [&](World& world) { program({world, mesh}); });
}

void ExpectValues(const DTensor& tensor, const Row& values,
                  std::source_location where = std::source_location::current()) {
  ExpectEq(Difference(Read(tensor), {tensor.shape(), tensor.dtype(), values}, 1e-12), "", where);
}

TEST_CASE("a mean divides by the global count") {
  OnRanks(2, [](const Rank& r) {
    ExpectValues(Mean(r.Make({3, 4}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})), {5.5});
    ExpectValues(Mean(r.Make({1, 4}, {0, 1, 2, 3})), {1.5});
    const DTensor x = r.Vector({0, 0, 3}).RequireGrad();
    const DTensor loss = MseLoss(x, ZerosLike(x));
    loss.Backward();
    ExpectValues(loss, {3});
    ExpectValues(x.grad(), {0, 0, 2});
  });
}

TEST_CASE("a weighted mean loss divides by the weights of all ranks") {
  OnRanks(2, [](const Rank& r) {
    // The rows' losses are 1 and 3.
    const DTensor logits =
        r.Make({2, 2}, {0, std::log(std::expm1(1.0)), std::log(std::expm1(3.0)), 0});
    const DTensor weight = r.Make({2}, {1, 3}, Replicate());
    ExpectValues(CrossEntropy(logits, r.Vector({0, 1}, kI64), {.weight = weight}), {2.5});
  });
}

TEST_CASE("a number joins a pending sum once") {
  OnRanks(2, [](const Rank& r) {
    ExpectEq(Sum(r.Vector({1, 2})).Item(), 3);
    const DTensor total = Sum(Arange(r.world, r.mesh, 0, 10, {Shard(0)}));
    ExpectValues(total + 10, {55});
    ExpectValues(10 - total, {-35});
    ExpectValues(total + r.Make({}, {10}, Replicate()), {55});
    ExpectValues(Norm(r.Vector({3, 4})) + 2, {7});
    ExpectValues(Pad(Unsqueeze(total, 0), {1, 0}, 10), {10, 45});
  });
}

TEST_CASE("only a widening float cast leaves a sum pending") {
  const DeviceMesh mesh({{"x", 2}, {"y", 2}});
  OnMesh(mesh, EachDevice(), [&](World& world) {
    const auto parts = [&](double value, DType dtype) {
      return DTensor::FromLocal(world, Tensor::Full(world.device(), {4}, value, dtype), mesh, {4},
                                {Partial(), Partial()});
    };
    // bf16 cannot hold 259.
    const DTensor wide = Cast(parts(world.rank() == 0 ? 256 : 1, kBF16), kF32);
    ExpectEq(ToString(wide.placements()), "P,P");
    ExpectValues(wide.Redistribute({Shard(0), Shard(0)}), Row(4, 259));
    ExpectValues(Cast(parts(0.3, kF32), kI64), Row(4, 1));
  });
}

TEST_CASE("16-bit sums and means are added up in f32") {
  OnRanks(2, [](const Rank& r) {
    ExpectValues(Sum(Ones(r.world, r.mesh, {4096}, {Shard(0)}, kBF16)), {4096});
    ExpectValues(Mean(Full(r.world, r.mesh, {4096}, {Shard(0)}, 1000, kF16)), {1000});
    ExpectValues(Norm(Full(r.world, r.mesh, {4096}, {Shard(0)}, 512, kF16)), {32768});
  });
}

TEST_CASE("positions along a split dim are global, and the first wins a tie") {
  OnRanks(3, [](const Rank& r) {
    const DTensor x = r.Make({2, 4}, {1, 0, 5, 5, 7, 2, 2, 7}, Shard(1));
    ExpectValues(Max(x, 1).indices, {2, 0});
    ExpectValues(ArgMin(x, 1), {1, 1});
    ExpectValues(ArgMax(x), {4});
    ExpectValues(TopK(x, 3).indices, {2, 3, 0, 0, 3, 1});
  });
}

TEST_CASE("an empty shard changes no extreme, and NaN wins") {
  OnRanks(2, [](const Rank& r) {
    ExpectValues(Amax(r.Vector({1})), {1});
    ExpectValues(Amin(r.Vector({1})), {1});
    ExpectValues(ArgMax(r.Vector({-kInfinity})), {0});
    ExpectValues(LogSumExp(r.Vector({-kInfinity})), {-kInfinity});
    ExpectValues(Amax(r.Vector({1, kNan})), {kNan});
    ExpectValues(Amin(r.Vector({kNan, 1})), {kNan});
    ExpectValues(ArgMax(r.Vector({kInfinity, kNan})), {1});
    ExpectValues(Clamp(r.Vector({kNan, 5}), 0, 1), {kNan, 1});
  });
}

TEST_CASE("ties share a gradient, and a norm of zeros has none") {
  OnRanks(2, [](const Rank& r) {
    const auto grad_of = [&](const Row& values, DTensor (*op)(const DTensor&)) {
      const DTensor x = r.Vector(values).RequireGrad();
      Sum(op(x)).Backward();
      return x.grad();
    };
    ExpectValues(grad_of({3, 1, 3}, [](const DTensor& x) { return Amax(x); }), {0.5, 0, 0.5});
    ExpectValues(grad_of({3, 1, 3}, [](const DTensor& x) { return Max(x, 0).values; }), {1, 0, 0});
    ExpectValues(grad_of({0, 1, 2}, [](const DTensor& x) { return Maximum(x, 1); }), {0, 0.5, 1});
    ExpectValues(grad_of({0, 1, 2}, [](const DTensor& x) { return Clamp(x, 0, 2); }), {0, 1, 0});
    ExpectValues(grad_of({0, 1, 2}, [](const DTensor& x) { return Clamp(x, ZerosLike(x), 2); }),
                 {0.5, 1, 0.5});
    ExpectValues(grad_of({0, 0, 0}, [](const DTensor& x) { return Norm(x); }), {0, 0, 0});
    ExpectValues(grad_of({0, 2}, [](const DTensor& x) { return Pow(x, 0); }), {0, 0});
    ExpectValues(grad_of({4, 1, 9, 2}, [](const DTensor& x) { return TopK(x, 2).values; }),
                 {1, 0, 1, 0});
  });
}

TEST_CASE("a scan along a whole dim of size 1 keeps the split") {
  OnRanks(4, [](const Rank& r) {
    const DTensor sums = Cumsum(r.Make({8, 1}, Row(8, 1)), 1);
    ExpectEq(r.world.traffic().collectives, 0);
    ExpectEq(ToString(sums.placements()), "S0");
    ExpectValues(sums, Row(8, 1));
  });
}

TEST_CASE("a split inner dim can be merged, and Linear needs no merging") {
  OnRanks(2, [](const Rank& r) {
    const Row values = {0, 1, 2, 3, 4, 5, 6, 7};
    const DTensor x = r.Make({2, 4}, values, Shard(1));
    const DTensor doubled = Linear(Unsqueeze(x, 2), r.Make({1, 1}, {2}, Replicate()));
    ExpectEq(r.world.traffic().collectives, 0);
    ExpectValues(doubled / 2, values);
    ExpectValues(Flatten(x), values);
  });
}

TEST_CASE("a cached plan replays neither a number nor which bound is absent") {
  OnRanks(2, [](const Rank& r) {
    const DTensor total = Sum(r.Vector({1, 2}));
    ExpectValues(-5 * total, {-15});
    ExpectValues(2 * total, {6});
    const DTensor x = r.Vector({0, 5}), bound = r.Vector({3, 3});
    ExpectValues(Clamp(x, bound), {3, 5});
    ExpectValues(Clamp(x, {}, bound), {0, 3});
  });
}

TEST_CASE("lists of tensors, numbers and slice positions hit the cache") {
  OnRanks(2, [](const Rank& r) {
    const DTensor x = r.Make({2, 4}, Row(8, 1));
    const auto misses_after = [&](int step) {
      Stack({x, x + step, Where(x > step, x, step)}, 1);
      Slice(x, 1, step, step + 2);
      return GetPlanCacheStats(r.world).misses;
    };
    const int64_t misses = misses_after(0);
    ExpectEq(misses_after(1), misses);
  });
}

TEST_CASE("the padding row is read, and gets a gradient only from other uses, in every layout") {
  OnRanks(3, [](const Rank& r) {
    for (const Placement table :
         {Placement(Replicate()), Placement(Shard(0)), Placement(Shard(1))}) {
      for (const Placement rows : {Placement(Replicate()), Placement(Shard(0))}) {
        for (const bool tied : {false, true}) {
          const DTensor weight = r.Make({4, 2}, {1, 2, 3, 4, 5, 6, 7, 8}, table).RequireGrad();
          const DTensor ids = r.Make({5}, {2, 0, 2, 3, 0}, rows, kI64);
          const DTensor looked_up = Sum(Embedding(weight, ids, tied ? 2 : -2));
          ExpectValues(looked_up, {43});
          (tied ? looked_up + Sum(weight) : looked_up).Backward();
          const double other = tied ? 1 : 0;
          ExpectValues(Mean(weight.grad(), {1}), {2 + other, other, other, 1 + other});
          ExpectError([&] { Embedding(weight, ids, -5); }, {"padding row -5"});
        }
      }
    }
  });
}

TEST_CASE("embeddings with one plan keep their own ids for backward") {
  OnRanks(8, [](const Rank& r) {
    for (const int64_t width : {23, 29}) {
      const DTensor a = r.Make({10, 23}, Row(230, 1)).RequireGrad();
      const DTensor b = r.Make({10, width}, Row(10 * width, 2)).RequireGrad();
      const DTensor loss = Sum(Embedding(a, r.Make({3}, {1, 2, 3}, Replicate(), kI64))) +
                           Sum(Embedding(b, r.Make({3}, {9, 2, 9}, Replicate(), kI64)));
      loss.Backward();
      ExpectValues(loss, {69 + 6 * static_cast<double>(width)});
      ExpectValues(Mean(a.grad(), {1}), {0, 1, 1, 1, 0, 0, 0, 0, 0, 0});
      ExpectValues(Mean(b.grad(), {1}), {0, 0, 1, 0, 0, 0, 0, 0, 0, 2});
    }
  });
}

TEST_CASE("random tensors and dropout masks are bit-identical on every mesh") {
  const DeviceKind device = EachDevice();
  for (const char* text : {"x=1", "x=4", "x=8", "x=3,y=2"}) {
    const DeviceMesh mesh = DeviceMesh::Parse(text);
    OnMesh(mesh, device, [&](World& world) {
      const auto draw = [&](const DeviceMesh& on, const Placements& placements, DType dtype) {
        SetRandomPosition(world, {.step = 3});
        const int64_t before = world.traffic().collectives;
        const DTensor uniform = Rand(world, on, {8, 7}, placements, dtype);
        const DTensor dropped = Dropout(Randn(world, on, {8, 7}, placements, dtype), 0.5);
        ExpectEq(world.traffic().collectives, before);
        return Cat({uniform, dropped}).ToVector<double>();
      };
      for (const DType dtype : {kF32, kF64, kBF16}) {
        const Row expected = draw(DeviceMesh({}, {world.rank()}), {}, dtype);
        Expect(std::ranges::count(expected, 0) > 10 && std::ranges::count(expected, 0) < 46);
        for (const int dim : {0, 1}) {
          Expect(draw(mesh, Placements(mesh.ndim(), Shard(dim)), dtype) == expected);
        }
      }
    });
  }
}

TEST_CASE("types promote as in PyTorch") {
  OnRanks(1, [](const Rank& r) {
    const auto vector = [&](DType dtype) { return r.Vector({1}, dtype); };
    const auto scalar = [&](DType dtype) { return r.Make({}, {1}, Replicate(), dtype); };
    ExpectEq((vector(kBF16) + vector(kF16)).dtype(), kF32);
    ExpectEq((vector(kBF16) * scalar(kF64)).dtype(), kBF16);
    ExpectEq((vector(kI32) * scalar(kF64)).dtype(), kF64);
    ExpectEq((vector(kI32) + scalar(kI64)).dtype(), kI32);
    ExpectEq((vector(kI64) * 0.5).dtype(), kF32);
    ExpectEq((vector(kI64) / vector(kI64)).dtype(), kF32);
    ExpectEq((vector(kBool) + 1).dtype(), kI64);
    ExpectEq(Sum(vector(kBool)).dtype(), kI64);
  });
}

TEST_CASE("a mistake names the op and the specs, and the world stays usable") {
  OnRanks(2, [](const Rank& r) {
    DTensor x = Zeros(r.world, r.mesh, {4, 3}, {Shard(0)});
    DTensor counts = Cast(x, kI64);
    const DTensor y = Zeros(r.world, r.mesh, {5}, {Replicate()});
    const DTensor elsewhere = Zeros(r.world, DeviceMesh({{"y", 2}}), {4, 3}, {Shard(0)});
    constexpr int64_t kHuge = int64_t{1} << 62;
    ExpectError([&] { x + y; }, {"add", "f32[4,3] as S0", "f32[5] as R", "x=2"});
    ExpectError([&] { x* elsewhere; }, {"mul", "x=2", "y=2"});
    ExpectError([&] { Sum(x, {2}); }, {"sum", "dim 2", "f32[4,3]"});
    ExpectError([&] { Sum(x, {1, -1}); }, {"sum", "twice"});
    ExpectError([&] { Mean(counts); }, {"mean", "float", "i64[4,3]"});
    ExpectError([&] { Amax(Slice(x, 1, 0, 0), {1}); }, {"amax", "empty", "f32[4,0]"});
    ExpectError([&] { TopK(x, 4); }, {"topk", "not 4", "f32[4,3]"});
    ExpectError([&] { Reshape(x, {5, -1}); }, {"reshape", "[5,-1]", "f32[4,3]"});
    ExpectError([&] { Reshape(x, {kHuge, kHuge}); }, {"reshape"});
    ExpectError([&] { Expand(x, {kHuge, 4, 3}); }, {"expand"});
    ExpectError([&] { Pad(x, {kHuge, kHuge}); }, {"pad"});
    ExpectError([&] { Cat({x, y}); }, {"cat", "f32[4,3]", "f32[5]"});
    ExpectError([&] { Where(x, x, x); }, {"where", "bool"});
    ExpectError([&] { Embedding(x, y); }, {"embedding", "i64"});
    ExpectError([&] { UpdateSlice(x, 0, 1, x); }, {"update_slice", "position 1", "f32[4,3]"});
    ExpectError([&] { counts /= 2; }, {"div", "f32", "i64[4,3]"});
    ExpectError([&] { x += Unsqueeze(x, 0); }, {"add", "[1,4,3]", "[4,3]"});
    ExpectError([&] { Arange(r.world, r.mesh, 0, 5, {Shard(0)}, -1); }, {"arange", "-1"});
    ExpectValues(Sum(x + 1), {12});
  });
}

TEST_CASE("an index outside every shard is an error that names it") {
  const DeviceKind device = EachDevice();
  const DeviceMesh mesh({{"x", 2}});
  using Lookup = DTensor (*)(const DTensor&, const DTensor&);
  for (const Lookup lookup : std::initializer_list<Lookup>{
           Embedding, [](const DTensor& x, const DTensor& ids) { return IndexSelect(x, 0, ids); },
           [](const DTensor& x, const DTensor& ids) { return Gather(x, 0, Unsqueeze(ids, 1)); },
           [](const DTensor& x, const DTensor& ids) {
             return CrossEntropy(Transpose(x, 0, 1), ids);
           }}) {
    for (const int index : {937, -5}) {
      const auto program = [&](World& world) {
        const DTensor ids = Full(world, mesh, {1}, {Replicate()}, index, kI64);
        Read(lookup(Zeros(world, mesh, {4, 1}, {Shard(0)}), ids));
      };
      ExpectError([&] { OnMesh(mesh, device, program); }, {std::to_string(index)});
    }
  }
}

}  // namespace
}  // namespace weft::testing
