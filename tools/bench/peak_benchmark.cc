// The most f32 arithmetic that two cores can do: multiply-adds that touch no memory.

#include <benchmark/benchmark.h>

#include <cstdint>

namespace {

// So many independent sums hide the latency of two units, and fit in AVX2's registers.
constexpr int kChains = 12;
constexpr int64_t kRounds = 1 << 20;

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

// Returns how many operations it did.
template <typename Vector>
[[gnu::always_inline]] inline int64_t MultiplyAdds(float factor) {
  constexpr int kLanes = sizeof(Vector) / sizeof(float);
  Vector sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = Vector{} + factor * static_cast<float>(i);
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  float total = 0;
  for (int i = 0; i < kChains * kLanes; ++i) total += sums[i / kLanes][i % kLanes];
  benchmark::DoNotOptimize(total);
  return 2 * kRounds * kChains * kLanes;
}

[[gnu::target("avx512f")]] int64_t WithAvx512(float factor) {
  return MultiplyAdds<Floats16>(factor);
}
[[gnu::target("avx2,fma")]] int64_t WithAvx2(float factor) { return MultiplyAdds<Floats8>(factor); }

void MultiplyAddPeak(benchmark::State& state) {
  const auto run = __builtin_cpu_supports("avx512f") ? WithAvx512
                   : __builtin_cpu_supports("fma")
                       ? WithAvx2
                       : +[](float x) { return MultiplyAdds<Floats4>(x); };
  float factor = 0.5;
  benchmark::DoNotOptimize(factor);
  int64_t operations = 0;
  for ([[maybe_unused]] const auto turn : state) operations += run(factor);
  state.counters["flops"] = {static_cast<double>(operations), benchmark::Counter::kIsRate};
}
BENCHMARK(MultiplyAddPeak)->Threads(2)->UseRealTime()->MinTime(0.2);

}  // namespace
