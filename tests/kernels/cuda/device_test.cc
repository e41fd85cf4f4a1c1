#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tests/support/files.h"

namespace weft {
namespace {

using Catch::Matchers::StartsWith;

std::shared_ptr<Device> Gpu(const CudaOptions& options = {}) {
  const GpuInventory gpus = FindGpus();
  if (gpus.names.empty()) {
    testing::SkipUnlessRequired("WEFT_REQUIRE_GPU", "no GPU: " + gpus.why_none);
  }
  return MakeCudaDevice(options);
}

// Queues enough work to keep the GPU behind the host, after which `x` is 1 larger.
void SlowIncrement(const Tensor& x) {
  Device& device = x.device();
  const Tensor ballast = Tensor::Empty(x.device(), {1 << 26}, DType::kF32);
  for (int i = 0; i < 50; ++i) device.Run(kernels::Fill{i, ballast});
  device.Run(kernels::BinaryScalar{kernels::BinaryFn::kAdd, x, 1, false, x});
}

TEST_CASE("a GPU that is not there is refused with the reason") {
  const GpuInventory gpus = FindGpus();
  CHECK(gpus.names.empty() != gpus.why_none.empty());
  CHECK_THROWS_WITH(
      MakeCudaDevice({.ordinal = 4096}),
      StartsWith("cannot use GPU 4096: ") && Catch::Matchers::EndsWith(gpus.why_none));
  CHECK_THROWS_WITH(MakeCudaDevice({.ordinal = -1}), StartsWith("cannot use GPU -1: "));
}

TEST_CASE("an upload larger than the staging ring arrives whole") {
  const auto gpu = Gpu();
  std::vector<int32_t> values(5000011);
  std::iota(values.begin(), values.end(), 0);
  const Tensor x = Tensor::FromVector(*gpu, values, {5000011});
  CHECK((x.ToVector<int32_t>() == values));
}

TEST_CASE("GPU memory is counted, refused with its size, and outlives the device's owner") {
  auto gpu = Gpu();
  CHECK_THROWS_WITH(Tensor::Empty(*gpu, {int64_t{1} << 42}, DType::kF32),
                    StartsWith("out of memory: cannot allocate 16"));
  Tensor x = Tensor::Full(*gpu, {3}, 7, DType::kF32);
  Tensor::Empty(*gpu, {100}, DType::kF64);
  CHECK(gpu->memory().live_bytes == 12);
  CHECK(gpu->memory().peak_bytes == 812);
  gpu.reset();
  CHECK(x.ToVector<float>() == std::vector<float>(3, 7));
  std::thread([&] { x = {}; }).join();
}

TEST_CASE("events order the streams of two devices, on one GPU and on two") {
  const auto writer = Gpu();
  const auto reader = Gpu({.ordinal = FindGpus().names.size() > 1 ? 1 : 0});
  for (const auto& other : {Gpu(), reader}) {
    const Tensor x = Tensor::Full(*writer, {5}, 1, DType::kF32);
    const Tensor copy = Tensor::Empty(*other, {5}, DType::kF32);
    SlowIncrement(x);
    const Event written = writer->Record(Stream::kCompute);
    other->WaitOn(Stream::kCommunication, written);
    other->WaitOn(Stream::kCompute, other->Record(Stream::kCommunication));
    const kernels::CopyPair pair[] = {{x, copy}};
    other->Run(kernels::CopyAll{pair});
    CHECK(copy.ToVector<float>() == std::vector<float>(5, 2));
    CHECK(writer->Reached(written));
  }
}

TEST_CASE("a device can work on the caller's stream, and leaves it alive") {
  const auto owner = Gpu();
  const Tensor x = Tensor::Full(*owner, {5}, 1, DType::kF32);
  {
    const auto guest = Gpu({.stream = owner->native(Stream::kCompute)});
    CHECK(guest->native(Stream::kCompute) == owner->native(Stream::kCompute));
    SlowIncrement(Tensor::Wrap(*guest, x.data(), x.shape(), x.strides(), x.dtype()));
    CHECK(x.ToVector<float>() == std::vector<float>(5, 2));
  }
  CHECK(x.Clone().ToVector<float>() == std::vector<float>(5, 2));
}

TEST_CASE("the watchdog can end a wait for the GPU") {
  const auto gpu = Gpu();
  const Tensor x = Tensor::Full(*gpu, {1}, 0, DType::kF32);
  gpu->SetWatchdog([](double) { throw std::runtime_error("given up"); });
  // The GPU may now and then finish before the host looks.
  const auto wait_often = [&] {
    for (int attempt = 0; attempt < 100; ++attempt) {
      SlowIncrement(x);
      gpu->Synchronize();
    }
  };
  CHECK_THROWS_WITH(wait_often(), "given up");
  gpu->SetWatchdog(nullptr);
  CHECK(x.ToVector<float>()[0] >= 1);
}

TEST_CASE("kernels reach elements past 2^32") {
  const auto gpu = Gpu();
  constexpr int64_t kCount = (int64_t{1} << 32) + 5;
  const Tensor x = Tensor::Full(*gpu, {1, kCount, 1}, false, DType::kBool);
  gpu->Run(kernels::Fill{true, x.Narrow(1, kCount - 2, 1)});
  const Tensor value = Tensor::Empty(*gpu, {1, 1}, DType::kBool);
  const Tensor index = Tensor::Empty(*gpu, {1, 1}, DType::kI64);
  gpu->Run(kernels::ArgReduce{kernels::ReduceFn::kMax, x, 0, value, index});
  CHECK(index.ToVector<int64_t>()[0] == kCount - 2);
}

}  // namespace
}  // namespace weft
