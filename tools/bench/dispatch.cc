#include "weft/tools/bench/dispatch.h"

#include <absl/hash/hash.h>
#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "weft/comm/stopwatch.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/plan/plan_cache.h"
#include "weft/kernels/builtin/binary.h"

namespace weft::bench {
namespace {

template <typename Body>
Workload Repeat(std::string name, double units_per_second, Device& device, Body body) {
  return {std::move(name), units_per_second, [&device, body](int64_t count) mutable {
            for (int64_t i = 0; i < count; ++i) body();
            device.Synchronize();
          }};
}

// Goes round more shapes than the cache holds, so that every product misses. They are small, so
// that the time is the planning's.
Workload Misses(World& world, const DeviceMesh& mesh) {
  constexpr int kLongest = 21;
  static_assert(kLongest * kLongest * kLongest > 2 * internal::PlanCache::kCapacity);
  std::vector<DTensor> lefts, rights;
  for (int rows = 1; rows <= kLongest; ++rows) {
    for (int columns = 1; columns <= kLongest; ++columns) {
      lefts.push_back(Ones(world, mesh, {rows, columns}, {Shard(0)}));
      rights.push_back(Ones(world, mesh, {rows, columns}, {Replicate()}));
    }
  }
  return Repeat("miss_ns", 1e9, world.device(), [lefts, rights, next = int64_t{0}]() mutable {
    const int64_t left = next / kLongest % std::ssize(lefts);
    Matmul(lefts[left], rights[left % kLongest * kLongest + next % kLongest]);
    ++next;
  });
}

Workload AdamStep(World& world, const DeviceMesh& mesh) {
  NamedTensors parameters;
  for (int i = 0; i < 148; ++i) {
    const DTensor parameter = Randn(world, mesh, {64, 64}, {Shard(0)}).RequireGrad();
    parameter.SetGrad(Randn(world, mesh, {64, 64}, {Shard(0)}));
    parameters.emplace_back(fmt::to_string(i), parameter);
  }
  return Repeat("adam_us", 1e6, world.device(),
                [adam = std::make_shared<AdamW>(parameters)] { adam->Step(); });
}

Workload Hashes(Device& device, int ranks) {
  const Spec spec(DeviceMesh({{"x", ranks}}), {8, 8}, {Shard(0)});
  return Repeat(fmt::format("hash_{}_ranks_ns", ranks), 1e9, device, [spec] {
    const Spec* volatile opaque = &spec;
    [[maybe_unused]] const volatile size_t hash = absl::HashOf(*opaque, opaque->mesh());
  });
}

}  // namespace

std::vector<Workload> DispatchWorkloads(World& world) {
  const DeviceMesh mesh({{"x", 2}});
  Device& device = world.device();
  const DTensor a = Randn(world, mesh, {8, 8}, {Shard(0)}),
                b = Randn(world, mesh, {8, 8}, {Shard(0)});
  const DTensor whole = Randn(world, mesh, {8, 8}, {Replicate()});
  return {
      Repeat("add_ns", 1e9, device, [a, b] { Add(a, b); }),
      Repeat("local_add_ns", 1e9, device,
             [x = a.local(), y = b.local(), &device] {
               device.Run(kernels::Binary{kernels::BinaryFn::kAdd, x, y,
                                          Tensor::Empty(device, x.shape(), x.dtype())});
             }),
      Repeat("matmul_ns", 1e9, device, [a, whole] { Matmul(a, whole); }),
      Misses(world, mesh),
      AdamStep(world, mesh),
      Hashes(device, 2),
      Hashes(device, 16384),
  };
}

std::vector<double> BestTimes(const std::vector<Workload>& workloads) {
  constexpr int kRounds = 40;
  constexpr double kRoundSeconds = 0.005;
  std::vector<double> best(workloads.size(), std::numeric_limits<double>::infinity());
  std::vector<int64_t> counts(workloads.size(), 1);
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < workloads.size(); ++i) {
      workloads[i].run(1);  // Another's turn may have pushed its plan out of the cache.
      const auto seconds = [&] {
        const internal::Stopwatch watch;
        workloads[i].run(counts[i]);
        return watch.seconds();
      };
      while (round == 0 && seconds() < kRoundSeconds) counts[i] *= 2;
      const double each = seconds() / static_cast<double>(counts[i]);
      best[i] = std::min(best[i], each * workloads[i].units_per_second);
    }
  }
  return best;
}

}  // namespace weft::bench
