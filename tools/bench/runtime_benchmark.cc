// Dispatch, resharding, products, checkpoints, and how time and memory grow with the work. Each
// growth case runs at a size and at ten times that size; `peak_bytes` is the first rank's.

#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <filesystem>

#include "weft/comm/launch.h"
#include "weft/dtensor/checkpoint/checkpoint.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/optim/optimizer.h"
#include "weft/dtensor/plan/route.h"
#include "weft/io/file.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/tools/bench/dispatch.h"

namespace weft::bench {
namespace {

using Body = std::function<void()>;

// Times, on the first of two ranks, the body that `prepare` returns on each.
void OnTwoRanks(benchmark::State& state,
                const std::function<Body(World&, const DeviceMesh&)>& prepare) {
  Launch({.ranks = 2, .threads = 1}, [&](World& world) {
    const Body body = prepare(world, DeviceMesh({{"x", 2}}));
    body();
    world.all().Barrier();
    if (world.rank() == 0) {
      for ([[maybe_unused]] auto iteration : state) body();
      state.counters["peak_bytes"] = static_cast<double>(world.device().memory().peak_bytes);
    } else {
      for (int64_t i = 0; i < state.max_iterations; ++i) body();
    }
  });
}

void Dispatch(benchmark::State& state) {
  Launch({.ranks = 2, .threads = 1}, [&](World& world) {
    if (world.rank() != 0) return;
    const Workload workload = DispatchWorkloads(world).at(state.range());
    state.SetLabel(workload.name);
    while (state.KeepRunningBatch(state.max_iterations)) workload.run(state.max_iterations);
  });
}
BENCHMARK(Dispatch)->DenseRange(0, 6)->UseRealTime();

// Of so many rows of 16 KiB: 4096 make 64 MiB.
void ReshardRowsToColumns(benchmark::State& state) {
  OnTwoRanks(state, [&](World& world, const DeviceMesh& mesh) {
    return
        [x = Ones(world, mesh, {state.range(), 4096}, {Shard(0)})] { x.Redistribute({Shard(1)}); };
  });
}
BENCHMARK(ReshardRowsToColumns)->Arg(4096)->Arg(40960)->UseRealTime();

void CloneShards(benchmark::State& state) {
  OnTwoRanks(state, [&](World& world, const DeviceMesh& mesh) {
    return [x = Ones(world, mesh, {state.range(), 4096}, {Shard(0)})] { x.local().Clone(); };
  });
}
BENCHMARK(CloneShards)->Arg(4096)->Arg(40960)->UseRealTime();

void AdamOverParameters(benchmark::State& state) {
  OnTwoRanks(state, [&](World& world, const DeviceMesh& mesh) {
    NamedTensors parameters;
    for (int64_t i = 0; i < state.range(); ++i) {
      parameters.emplace_back(fmt::to_string(i),
                              Ones(world, mesh, {64, 64}, {Shard(0)}).RequireGrad());
      parameters.back().second.SetGrad(OnesLike(parameters.back().second));
    }
    return [adam = std::make_shared<AdamW>(parameters)] { adam->Step(); };
  });
}
BENCHMARK(AdamOverParameters)->Arg(1480)->Arg(14800)->UseRealTime();

// One step of 1,024 new lookups in a table of so many rows of 64, which is split by row.
template <typename Rule>
void TableOverRows(benchmark::State& state) {
  const int64_t rows = state.range(0);
  const bool sparse = state.range(1) != 0;
  OnTwoRanks(state, [&](World& world, const DeviceMesh& mesh) {
    const DTensor table = Randn(world, mesh, {rows, 64}, {Shard(0)}).RequireGrad();
    return [&world, mesh, rows, sparse, table,
            rule = std::make_shared<Rule>(NamedTensors{{"t", table}})] {
      const DTensor ids = Cast(Rand(world, mesh, {1024}, {Replicate()}) * (rows - 1), DType::kI64);
      const DTensor found = sparse ? SparseEmbedding(table, ids) : Embedding(table, ids);
      const DTensor own = found.Redistribute({Shard(0)});
      Sum(own * own).Backward();
      rule->Step();
      rule->ZeroGrad();
    };
  });
}
BENCHMARK(TableOverRows<Sgd>)->ArgsProduct({{10'000, 1'000'000}, {1, 0}})->UseRealTime();
BENCHMARK(TableOverRows<Adagrad>)->ArgsProduct({{10'000, 1'000'000}, {1, 0}})->UseRealTime();

// Forward and backward. The work grows with the square of the sequence, and memory linearly.
void AttentionOverSequence(benchmark::State& state) {
  OnTwoRanks(state, [&](World& world, const DeviceMesh& mesh) {
    const DTensor x = Randn(world, mesh, {1, state.range(), 2, 64}, {Shard(2)}).RequireGrad();
    return [x] { Sum(Attention(Unsqueeze(x, 3), x, x, {.causal = true})).Backward(); };
  });
}
BENCHMARK(AttentionOverSequence)->Arg(512)->Arg(5120)->UseRealTime();

// Forward and backward on 8,192 tokens that are so many documents of equal length.
void AttentionOverDocuments(benchmark::State& state) {
  OnTwoRanks(state, [&](World& world, const DeviceMesh& mesh) {
    constexpr int64_t kTokens = 8192;
    const DTensor x = Randn(world, mesh, {1, kTokens, 2, 64}, {Shard(2)}).RequireGrad();
    std::vector<int64_t> ids(kTokens);
    for (int64_t i = 0; i < kTokens; ++i) ids[i] = i * state.range() / kTokens;
    const AttentionOptions options = {
        .causal = true, .documents = FromVector(world, mesh, {1, kTokens}, {Replicate()}, ids)};
    return [x, options] { Sum(Attention(Unsqueeze(x, 3), x, x, options)).Backward(); };
  });
}
BENCHMARK(AttentionOverDocuments)->Arg(1)->Arg(8)->UseRealTime();

// One rank's plan for a transpose of a square mesh with about so many ranks. Its memory is what
// the mesh and the plan hold.
void PlanOverRanks(benchmark::State& state) {
  const auto heap_bytes = [] {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<double>(heap.uordblks + heap.hblkhd);
  };
  const double before = heap_bytes();
  const int side = static_cast<int>(std::lround(std::sqrt(state.range())));
  const Spec from(DeviceMesh({{"x", side}, {"y", side}}), {65536, 65536}, {Shard(0), Shard(1)});
  const auto plan = [&] {
    std::vector<internal::Route> routes;
    for (const auto& step : internal::PlanRedistribution(from, from.With({Shard(1), Shard(0)}))) {
      routes.push_back(internal::RouteOf(step, 1));
    }
    return routes;
  };
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(plan());
  const auto kept = plan();
  state.counters["peak_bytes"] = heap_bytes() - before;
}
BENCHMARK(PlanOverRanks)->Arg(1638)->Arg(16384)->UseRealTime();

// The products of a training step of GPT-2 124M on 256 tokens, with half the columns on each rank.
void StepProducts(benchmark::State& state) {
  OnTwoRanks(state, [&](World& world, const DeviceMesh&) {
    struct Layer {
      Tensor x, weight, y, dx, dweight;
    };
    std::vector<Layer> layers;
    const auto add = [&](int64_t in, int64_t out, int count) {
      const auto ones = [&](const Shape& of) {
        return Tensor::Full(world.device(), of, 1, DType::kF32);
      };
      Layer layer = {ones({256, in}), {}, ones({256, out}), ones({256, in}), ones({in, out})};
      for (int i = 0; i < count; ++i) {
        layer.weight = ones({in, out});
        layers.push_back(layer);
      }
    };
    add(768, 1152, 12);
    add(384, 768, 12);
    add(768, 1536, 12);
    add(1536, 768, 12);
    add(768, 25129, 1);
    return [&world, layers] {
      Device& device = world.device();
      for (const auto& [x, weight, y, dx, dweight] : layers) {
        device.Run(kernels::Matmul{x, weight, {}, y});
        device.Run(kernels::Matmul{y, weight.Transpose(0, 1), {}, dx});
        device.Run(kernels::Matmul{x.Transpose(0, 1), y, {}, dweight});
      }
      world.all().Barrier();
    };
  });
}
BENCHMARK(StepProducts)->Iterations(1)->UseRealTime();

// A folder in $TMPDIR for 256 MiB.
class Scratch {
 public:
  static constexpr int64_t kBytes = 256 << 20;

  Scratch() { std::filesystem::create_directory(path_); }
  ~Scratch() { std::filesystem::remove_all(path_); }
  std::string operator/(const char* name) const { return path_ / name; }

  // Drops its files from the page cache. All ranks call it.
  void Evict(World& world) const {
    if (world.rank() == 0) {
      for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
        const internal::Descriptor file(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
        posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
      }
    }
    world.all().Barrier();
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / fmt::format("weft-benchmark-{}", getpid());
};

enum class Access : uint8_t { kWrite, kReadCached, kReadFromDisk };

void Checkpoint(benchmark::State& state, Access access) {
  const Scratch scratch;
  OnTwoRanks(state, [&](World& world, const DeviceMesh& mesh) -> Body {
    const NamedTensors tensors = {
        {"w", Ones(world, mesh, {Scratch::kBytes / 16384, 4096}, {Shard(0)})}};
    Body save = [&, tensors] { SaveCheckpoint(world, scratch / "saved", tensors); };
    if (access == Access::kWrite) return save;
    save();
    return [&, tensors] {
      if (access == Access::kReadFromDisk) scratch.Evict(world);
      LoadCheckpoint(world, scratch / "saved", tensors);
    };
  });
}
BENCHMARK_CAPTURE(Checkpoint, write, Access::kWrite)->Iterations(1)->UseRealTime();
BENCHMARK_CAPTURE(Checkpoint, cached, Access::kReadCached)->Iterations(3)->UseRealTime();
BENCHMARK_CAPTURE(Checkpoint, disk, Access::kReadFromDisk)->Iterations(1)->UseRealTime();

// Saves or loads 100 small tensors on so many thread ranks, each of which holds as much whatever
// their number. Every tenth is replicated. The time is the CPU time of all ranks together.
void CheckpointOverRanks(benchmark::State& state, Access access) {
  const Scratch scratch;
  const int ranks = static_cast<int>(state.range());
  Launch({.ranks = ranks, .threads = 1}, [&](World& world) {
    const DeviceMesh mesh({{"x", ranks}});
    NamedTensors tensors;
    for (int i = 0; i < 100; ++i) {
      tensors.emplace_back(fmt::to_string(i), i % 10 == 0
                                                  ? Ones(world, mesh, {64}, {Replicate()})
                                                  : Ones(world, mesh, {ranks, 64}, {Shard(0)}));
    }
    const Body save = [&] { SaveCheckpoint(world, scratch / "saved", tensors); };
    const Body load = [&] { LoadCheckpoint(world, scratch / "saved", tensors); };
    const Body& body = access == Access::kWrite ? save : load;
    save();
    if (world.rank() == 0) {
      for ([[maybe_unused]] auto iteration : state) body();
    } else {
      for (int64_t i = 0; i < state.max_iterations; ++i) body();
    }
  });
}
BENCHMARK_CAPTURE(CheckpointOverRanks, save, Access::kWrite)
    ->Arg(25)
    ->Arg(250)
    ->Iterations(5)
    ->MeasureProcessCPUTime();
BENCHMARK_CAPTURE(CheckpointOverRanks, load, Access::kReadCached)
    ->Arg(25)
    ->Arg(250)
    ->Iterations(5)
    ->MeasureProcessCPUTime();

// The same bytes as a plain file for each rank, written durably or read into memory that it has.
void PlainFile(benchmark::State& state, Access access) {
  const Scratch scratch;
  OnTwoRanks(state, [&](World& world, const DeviceMesh&) -> Body {
    const std::string path = scratch / (world.rank() == 0 ? "first" : "second");
    const Tensor half = Tensor::Full(world.device(), {Scratch::kBytes / 8}, 1, DType::kF32);
    Body write = [&, path, half] {
      internal::WriteFile(path, {half.data<char>(), static_cast<size_t>(half.bytes())});
      world.all().Barrier();
    };
    if (access == Access::kWrite) return write;
    write();
    return [&, path, half] {
      if (access == Access::kReadFromDisk) scratch.Evict(world);
      internal::InputFile(path).ReadAt(0, half.bytes(), half.data());
      world.all().Barrier();
    };
  });
}
BENCHMARK_CAPTURE(PlainFile, write, Access::kWrite)->Iterations(1)->UseRealTime();
BENCHMARK_CAPTURE(PlainFile, cached, Access::kReadCached)->Iterations(3)->UseRealTime();
BENCHMARK_CAPTURE(PlainFile, disk, Access::kReadFromDisk)->Iterations(1)->UseRealTime();

}  // namespace
}  // namespace weft::bench

BENCHMARK_MAIN();
