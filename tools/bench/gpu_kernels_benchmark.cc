// GPU kernels against what the hardware can do. `of_baseline` is the kernel's speed as a share of a
// bare cuBLASLt call's, or of a device-to-device copy's that moves as many bytes.

#include <benchmark/benchmark.h>
#include <cuda_runtime_api.h>

#include <chrono>
#include <functional>

#include "weft/base/error.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/builtin/norm.h"
#include "weft/kernels/builtin/optimizers.h"
#include "weft/kernels/builtin/random.h"
#include "weft/kernels/builtin/softmax.h"
#include "weft/kernels/builtin/unary.h"
#include "weft/kernels/cuda/blas.h"
#include "weft/kernels/cuda_device.h"

namespace weft {
namespace {

using Work = std::function<void()>;

// Far more than any GPU's cache holds.
constexpr int64_t kRows = 32768;
constexpr int64_t kColumns = 4096;

class Bench {
 public:
  explicit Bench(benchmark::State& state) : state_(state), gpu_(MakeCudaDevice()) {}

  void Run(const KernelCall& call) { gpu_->Run(call); }
  cudaStream_t stream() { return static_cast<cudaStream_t>(gpu_->native(Stream::kCompute)); }

  Tensor Random(const Shape& shape, DType dtype) {
    Tensor x = Tensor::Empty(*gpu_, shape, dtype);
    gpu_->Run(kernels::Random{kernels::Distribution::kUniform, {++seed_, 0, x.strides()}, x});
    return x;
  }

  // The two take turns, so that both meet the same clocks and temperature.
  void Compare(const Work& kernel, const Work& baseline) {
    Seconds(kernel);
    Seconds(baseline);
    double own = 0;
    double best = 0;
    for (auto _ : state_) {
      const double seconds = Seconds(kernel);
      state_.SetIterationTime(seconds);
      own += seconds;
      best += Seconds(baseline);
    }
    state_.counters["of_baseline"] = best / own;
  }

  // `bytes` counts reads and writes.
  void CompareWithCopy(int64_t bytes, const Work& kernel) {
    const Tensor from = Random({bytes / 8}, DType::kF32);
    const Tensor to = Random(from.shape(), DType::kF32);
    Compare(kernel, [&] {
      const cudaError_t status =
          cudaMemcpyAsync(to.data(), from.data(), to.bytes(), cudaMemcpyDeviceToDevice, stream());
      if (status != cudaSuccess) FailRun("cudaMemcpyAsync failed: {}", cudaGetErrorString(status));
    });
    state_.SetBytesProcessed(state_.iterations() * bytes);
  }

 private:
  double Seconds(const Work& work) {
    constexpr int kCalls = 20;
    gpu_->Synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCalls; ++i) work();
    gpu_->Synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / kCalls;
  }

  benchmark::State& state_;
  std::shared_ptr<Device> gpu_;
  uint64_t seed_ = 0;
};

void Product(benchmark::State& state) {
  Bench bench(state);
  const int64_t n = state.range(0);
  const Tensor a = bench.Random({n, n}, DType::kBF16);
  const Tensor b = bench.Random({n, n}, DType::kBF16);
  const Tensor c = bench.Random({n, n}, DType::kBF16);
  const Tensor workspace = bench.Random({kernels::Blas::kWorkspaceBytes / 4}, DType::kF32);

  const auto lt = kernels::CublasLt::Load();
  const auto check = [&](cublasStatus_t status) { lt.Check(status, "the cuBLASLt baseline"); };
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t square = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  check(lt.create(&handle));
  check(lt.create_operation(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  check(lt.create_layout(&square, CUDA_R_16BF, n, n, n));
  check(lt.create_preference(&preference));
  const uint64_t room = workspace.bytes();
  check(
      lt.set_preference(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof(room)));
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  check(lt.heuristic(handle, operation, square, square, square, square, preference, 1, &best,
                     &found));
  if (found == 0) FailRun("cuBLASLt has no algorithm for a bf16 product of size {}", n);

  const float one = 1;
  const float zero = 0;
  bench.Compare([&] { bench.Run(kernels::Matmul{a, b, {}, c}); },
                [&] {
                  check(lt.matmul(handle, operation, &one, b.data(), square, a.data(), square,
                                  &zero, c.data(), square, c.data(), square, &best.algo,
                                  workspace.data(), room, bench.stream()));
                });
  state.counters["flops"] = {2.0 * n * n * n, benchmark::Counter::kIsIterationInvariantRate};
  check(lt.destroy_preference(preference));
  check(lt.destroy_layout(square));
  check(lt.destroy_operation(operation));
  check(lt.destroy(handle));
}

void Add(benchmark::State& state, DType dtype) {
  Bench bench(state);
  const Tensor a = bench.Random({kRows, kColumns}, dtype);
  const Tensor b = bench.Random(a.shape(), dtype);
  const Tensor out = bench.Random(a.shape(), dtype);
  bench.CompareWithCopy(3 * a.bytes(),
                        [&] { bench.Run(kernels::Binary{kernels::BinaryFn::kAdd, a, b, out}); });
}

// A kernel that reads one matrix and writes another.
void InToOut(benchmark::State& state, DType dtype,
             void (*kernel)(Bench&, const Tensor& x, const Tensor& out)) {
  Bench bench(state);
  const Tensor x = bench.Random({kRows, kColumns}, dtype);
  const Tensor out = bench.Random(x.shape(), dtype);
  bench.CompareWithCopy(2 * x.bytes(), [&] { kernel(bench, x, out); });
}

void Gelu(Bench& bench, const Tensor& x, const Tensor& out) {
  bench.Run(kernels::Unary{kernels::UnaryFn::kGeluTanh, x, out});
}

void LayerNorm(Bench& bench, const Tensor& x, const Tensor& out) {
  const auto row = [&](int64_t i) { return x.Narrow(0, i, 1).Reshape({kColumns}); };
  bench.Run(kernels::Norm{{.epsilon = 1e-5}, x, row(0), row(1), out});
}

void Softmax(Bench& bench, const Tensor& x, const Tensor& out) {
  bench.Run(kernels::Softmax{x, false, out});
}

// Each of eight peers gets a band of columns.
void Pack(Bench& bench, const Tensor& x, const Tensor& out) {
  constexpr int64_t kBand = kColumns / 8;
  const Tensor packed = out.Reshape({8 * kRows, kBand});
  std::vector<kernels::CopyPair> copies;
  for (int peer = 0; peer < 8; ++peer) {
    copies.push_back({x.Narrow(1, peer * kBand, kBand), packed.Narrow(0, peer * kRows, kRows)});
  }
  bench.Run(kernels::CopyAll{copies});
}

void Adam(benchmark::State& state, DType dtype) {
  Bench bench(state);
  std::vector<kernels::UpdateSlot> slots;
  int64_t bytes = 0;
  for (int i = 0; i < 128; ++i) {
    const Shape shape = {i % 2 == 0 ? int64_t{1} << 21 : kColumns};
    slots.push_back({bench.Random(shape, dtype), bench.Random(shape, dtype),
                     bench.Random(shape, DType::kF32), bench.Random(shape, DType::kF32), 0.1});
    bytes += 3 * slots.back().parameter.bytes() + 4 * slots.back().first.bytes();
  }
  bench.CompareWithCopy(
      bytes, [&] { bench.Run(kernels::AdamW{{1e-3, 0.9, 0.999, 1e-8, 1, 1}, slots, {}}); });
}

void RegisterAll() {
  const auto add = [](const std::string& name, auto function, auto... arguments) {
    return benchmark::RegisterBenchmark(name, function, arguments...)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond)
        ->Iterations(10);
  };
  add("product/bf16", Product)->Arg(1024)->Arg(4096)->Arg(8192);
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    add(fmt::format("add/{}", dtype), Add, dtype);
    add(fmt::format("gelu/{}", dtype), InToOut, dtype, Gelu);
    add(fmt::format("layer_norm/{}", dtype), InToOut, dtype, LayerNorm);
    add(fmt::format("softmax/{}", dtype), InToOut, dtype, Softmax);
    add(fmt::format("pack/{}", dtype), InToOut, dtype, Pack);
    add(fmt::format("adam/{}", dtype), Adam, dtype);
  }
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const weft::GpuInventory gpus = weft::FindGpus();
  if (gpus.names.empty()) {
    fmt::print("GPU kernels: not measured: {}\n", gpus.why_none);
    return 0;
  }
  benchmark::AddCustomContext("gpu", gpus.names[0]);
  weft::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
} catch (const weft::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
