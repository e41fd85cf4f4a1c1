// A kernel that is defined outside weft, and built by weft_kernel_library, on each kind of device.

#include <catch2/catch_test_macros.hpp>
#include <utility>
#include <vector>

#include "examples/custom_op_kernel.h"
#include "weft/comm/dry_run.h"
#include "weft/comm/launch.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tests/kernels/conformance/emulated_gpu.h"
#include "weft/tests/support/files.h"
#include "weft/trace/forecast.h"

namespace weft {
namespace {

using example::RowDotKernel;

// A row is long enough to take several warps, and does not end on a whole packet.
constexpr int64_t kRows = 5, kColumns = 1101;

// Row r of the first factor holds r, and that of the second holds 1, 2, ..., kColumns.
template <typename Runner>
void CheckDots(Device& device, Runner& runner) {
  std::vector<float> a, b, expected;
  for (int64_t row = 0; row < kRows; ++row) {
    a.insert(a.end(), kColumns, static_cast<float>(row));
    for (int64_t column = 1; column <= kColumns; ++column) b.push_back(static_cast<float>(column));
    const int64_t dot = row * kColumns * (kColumns + 1) / 2;
    expected.push_back(static_cast<float>(dot));
  }
  const Tensor out = Tensor::Empty(device, {kRows}, DType::kF32);
  runner.Run(RowDotKernel{Tensor::FromVector(device, a, {kRows, kColumns}),
                          Tensor::FromVector(device, b, {kRows, kColumns}), out});
  CHECK(out.ToVector<float>() == expected);
}

TEST_CASE("a user's kernel runs on the CPU") {
  const auto cpu = MakeCpuDevice(2);
  CheckDots(*cpu, *cpu);
}

TEST_CASE("a user's kernel runs on the emulated GPU") {
  testing::EmulatedGpu gpu;
  CheckDots(*MakeCpuDevice(), gpu);
  CHECK(gpu.launches() == 1);
}

TEST_CASE("a user's kernel runs on a GPU") {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) {
    testing::SkipUnlessRequired("WEFT_REQUIRE_GPU", "no GPU: " + gpus.why_none);
  }
  const auto gpu = MakeCudaDevice();
  CheckDots(*gpu, *gpu);
}

void DotOfRows(World& world) {
  const Tensor x = Tensor::FromVector(world.device(), std::vector<float>(200, 1), {10, 20});
  world.device().Run(RowDotKernel{x, x, Tensor::Empty(world.device(), {10}, DType::kF32)});
}

TEST_CASE("a user's kernel shows with its cost in a real trace and in a dry one") {
  Trace real;
  Launch({.ranks = 1, .trace = &real}, DotOfRows);
  const Trace dry = DryRun({.ranks = 1}, DotOfRows);
  for (const Trace* trace : {&std::as_const(real), &dry}) {
    const Tracer& tracer = trace->ranks.front();
    std::vector<TraceEvent> events = tracer.events();
    std::erase_if(events, [](const TraceEvent& e) { return e.kind != TraceEvent::Kind::kKernel; });
    REQUIRE(events.size() == 1);
    CHECK(tracer.text(events[0].name) == "row_dot");
    CHECK(events[0].dtype == DType::kF32);
    CHECK(events[0].flops == 400);
    CHECK(events[0].bytes == 800 + 800 + 40);
  }
}

TEST_CASE("a user's kernel takes the time of its bytes or of its FLOPs in a dry run") {
  const Trace trace = DryRun({.ranks = 1}, DotOfRows);
  Cluster cluster = {.memory_bandwidth = 164, .matmul_flops = {{DType::kF32, 100}}};
  CHECK(Predict(trace, cluster).seconds == 10);
  cluster.matmul_flops = {{DType::kF32, 10}};
  CHECK(Predict(trace, cluster).seconds == 40);
}

TEST_CASE("which body would take a call is known without any values") {
  const auto meta = MakeMetaDevice();
  for (const DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    const Tensor floats = Tensor::Empty(*meta, {4, 4}, DType::kBF16);
    const Tensor integers = floats.Cast(DType::kI32);
    CHECK(KernelCall(kernels::Matmul{floats, floats, {}, floats}).fast_on(kind));
    CHECK_FALSE(KernelCall(kernels::Matmul{integers, integers, {}, integers}).fast_on(kind));
    CHECK_FALSE(KernelCall(RowDotKernel{floats, floats, floats}).fast_on(kind));
  }
}

}  // namespace
}  // namespace weft
