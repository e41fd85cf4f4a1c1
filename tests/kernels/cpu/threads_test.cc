#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/builtin/norm.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/builtin/unary.h"
#include "weft/kernels/cpu/thread_pool.h"
#include "weft/tests/kernels/cpu/comparison.h"

namespace weft::kernels {
namespace {

TEST_CASE("a pool runs each task once, and no two at once under one thread's number") {
  const int threads = GENERATE(2, 3, 16);
  ThreadPool pool(threads);
  std::vector<std::atomic<int>> inside(threads);
  std::atomic<int> faults = 0;
  for (int job = 0; job < 3000; ++job) {
    std::vector<int> runs(job % 40);
    pool.Run(static_cast<int>(runs.size()), [&](int task, int thread) {
      faults += inside[thread]++;
      ++runs[task];
      --inside[thread];
    });
    for (const int count : runs) faults += count != 1 ? 1 : 0;
  }
  CHECK(faults == 0);
}

TEST_CASE("the tasks of a thread that is held up go to the others") {
  constexpr int kTasks = 12;
  const int held_up = GENERATE(0, 4, 8);
  ThreadPool pool(3);
  std::atomic<int> done = 0;
  pool.Run(kTasks, [&](int task, int) {
    while (task == held_up && done < kTasks - 1) std::this_thread::yield();
    ++done;
  });
  CHECK(done == kTasks);
}

// The load on the machine changes how work is cut, just as the number of threads does here.
TEST_CASE("the bits of a result do not depend on how its work is cut") {
  const DType dtype = GENERATE(DType::kF32, DType::kBF16);
  const auto compute = [&](int threads) {
    const auto cpu = MakeCpuDevice(threads);
    testing::Run run(*cpu, dtype, /*reference=*/false);
    for (const int64_t m : {1, 5, 37}) {
      const Tensor a = run.Input({m, 300});
      run.Call(Matmul{a, run.Input({300, 701}), run.Input({701}), run.Output({m, 701})});
      run.Call(Matmul{a, run.Input({701, 300}).Transpose(0, 1), {}, run.Output({m, 701})});
    }
    run.Call(Matmul{run.Input({401, 90}), run.Input({90, 101}), {}, run.Output({401, 101})});
    const Tensor x = run.Input({301, 1003});
    run.Call(Reduce{ReduceFn::kSum, x.Reshape({1, 301, 1003}), 1, run.WideOutput({1, 1003})});
    run.Call(NormWeightGrad{{1e-5, true}, x, x, run.Output({1003})});
    run.Call(Unary{UnaryFn::kSilu, x, run.Output(x.shape())});
    return run.outputs();
  };
  const std::vector<Tensor> whole = compute(1);
  for (const int threads : {2, 7, 16}) {
    const std::vector<Tensor> cut = compute(threads);
    for (size_t i = 0; i < whole.size(); ++i) {
      CAPTURE(threads, i);
      CHECK_NOTHROW(testing::ExpectSameBits(cut[i], whole[i]));
    }
  }
}

}  // namespace
}  // namespace weft::kernels
