#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "weft/base/error.h"
#include "weft/kernels/builtin/attention.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/matmul.h"
#include "weft/kernels/cuda/graphs.h"
#include "weft/kernels/cuda/library_checks.h"
#include "weft/kernels/cuda_device.h"
#include "weft/tests/kernels/cuda_model/cuda_model.h"

namespace weft::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Fault = CudaModelOptions::Fault;
using kernels::BinaryFn;

TEST_CASE("an upload that laps the staging ring waits for the GPU") {
  const CudaModel model;
  const std::shared_ptr<Device> gpu = MakeCudaDevice();
  std::vector<int32_t> values(5 << 20);
  std::iota(values.begin(), values.end(), 0);
  CHECK((Tensor::FromVector(*gpu, values, {5 << 20}).ToVector<int32_t>() == values));
}

TEST_CASE("the watchdog ends a wait for a stream that is stuck") {
  const CudaModel model;
  bool released = false;
  const std::shared_ptr<Device> gpu = MakeCudaDevice();
  CudaModel::Enqueue(static_cast<cudaStream_t>(gpu->native(Stream::kCompute)),
                     [&] { return released; });
  gpu->SetWatchdog([](double seconds) {
    if (seconds > 0.05) FailRun("waited too long");
  });
  CHECK_THROWS_WITH(gpu->Synchronize(), "waited too long");
  released = true;
}

TEST_CASE("a replayed step is captured once, and sees what its tensors hold now") {
  const CudaModel model;
  {
    const std::shared_ptr<Device> gpu = MakeCudaDevice();
    const Tensor x = Tensor::Full(*gpu, {2}, 0, DType::kF32);
    Tensor result;
    int calls = 0;
    std::function<void()> step = internal::Replaying(*gpu, [&] {
      ++calls;
      // This uploads, writes over its upload, and frees the tensor of the call before.
      result = Tensor::FromVector<float>(*gpu, {10, 20}, {2});
      gpu->Run(kernels::Binary{BinaryFn::kAdd, result, x, result});
    });
    for (const float value : {1.0F, 2.0F, 3.0F, 4.0F}) {
      gpu->Run(kernels::Fill{value, x});
      step();
      CHECK(result.ToVector<float>() == std::vector{10 + value, 20 + value});
    }
    CHECK(calls == 2);
    CHECK(CudaModel::counts().graph_launches == 3);
    step = nullptr;
    CHECK(result.ToVector<float>() == std::vector<float>{14, 24});
  }
  CHECK(CudaModel::live_bytes() == 0);
}

TEST_CASE("a step that cannot be captured fails, and leaves the device usable") {
  const CudaModel model;
  const std::shared_ptr<Device> gpu = MakeCudaDevice();
  const Tensor x = Tensor::Full(*gpu, {1}, 7, DType::kF32);
  const Event before = gpu->Record(Stream::kCompute);
  const auto twice = [&](const std::function<void()>& step) {
    const std::function<void()> replayed = internal::Replaying(*gpu, step);
    replayed();
    replayed();
  };
  CHECK_THROWS_WITH(twice([&] { x.ToVector<float>(); }),
                    ContainsSubstring("cannot wait for the GPU"));
  CHECK_THROWS_WITH(twice([&] { gpu->Reached(before); }), ContainsSubstring("CapturedEvent"));
  CHECK_THROWS_WITH(twice([&] { gpu->WaitOn(Stream::kCompute, before); }),
                    ContainsSubstring("CaptureIsolation"));
  CHECK_THROWS_WITH(
      twice([&, size = 1]() mutable { Tensor::Empty(*gpu, {size *= 999}, DType::kF32); }),
      ContainsSubstring("bytes of its first run"));
  CHECK(x.Clone().ToVector<float>() == std::vector<float>{7});
}

TEST_CASE("each kind of library call has a check that reaches the library, and passes") {
  const CudaModel model;
  const std::shared_ptr<Device> gpu = MakeCudaDevice();
  for (const kernels::LibraryUse& use : kernels::LibraryUse::All()) {
    CAPTURE(format_as(use));
    CHECK(kernels::TrustsLibrary(*gpu, use));
  }
}

TEST_CASE("a library that refuses its check's case gets no call of that kind") {
  const CudaModel model({.fault = Fault::kAttentionRefusesHeadsOf64});
  const std::shared_ptr<Device> gpu = MakeCudaDevice();
  const Shape rows = {2, 16, 1, 1};
  const Tensor query = Tensor::Full(*gpu, rows.Then({8}), 1, DType::kBF16), out = query.Clone();
  const Tensor keys = Tensor::Full(*gpu, {2, 16, 1, 8}, 3, DType::kBF16);
  gpu->Run(
      kernels::Attention{{}, {query, keys, keys, out, Tensor::Empty(*gpu, rows, DType::kF32)}});
  CHECK(out.ToVector<float>() == keys.ToVector<float>());
  CHECK(CudaModel::counts().attentions == 0);
  CHECK(!kernels::TrustsLibrary(
      *gpu,
      {.call = kernels::LibraryUse::Call::kAttention, .dtype = DType::kBF16, .causal = true}));
}

TEST_CASE("a library that computes the wrong thing is stopped at its first use") {
  const auto ones = [](Device& gpu, const Shape& shape, DType dtype = DType::kBF16) {
    return Tensor::Full(gpu, shape, 1, dtype);
  };
  {
    const CudaModel model({.fault = Fault::kProductsDropTheirBias});
    const std::shared_ptr<Device> gpu = MakeCudaDevice();
    const Tensor x = ones(*gpu, {2, 2}), out = ones(*gpu, {2, 2});
    CHECK_NOTHROW(gpu->Run(kernels::Matmul{x, x, {}, out}));
    for (int attempt = 0; attempt < 2; ++attempt) {
      CHECK_THROWS_WITH(gpu->Run(kernels::Matmul{x, x, ones(*gpu, {2}), out}),
                        ContainsSubstring("cuBLASLt's bf16 product (bias) failed its self-check"));
    }
  }
  const CudaModel model({.fault = Fault::kAttentionHasNoWindow});
  const std::shared_ptr<Device> gpu = MakeCudaDevice();
  const Shape shape = {2, 16, 1, 1, 8};
  const Tensor keys = ones(*gpu, {2, 16, 1, 8});
  const kernels::AttentionTensors tensors = {ones(*gpu, shape), keys, keys, ones(*gpu, shape),
                                             ones(*gpu, shape.Without(4), DType::kF32)};
  CHECK_NOTHROW(gpu->Run(kernels::Attention{{}, tensors}));
  CHECK_THROWS_WITH(gpu->Run(kernels::Attention{{.window = 4}, tensors}),
                    ContainsSubstring("cuDNN's bf16 attention (causal, window) failed") &&
                        ContainsSubstring("WEFT_CUDNN=0"));
}

TEST_CASE("a communicator is made on its rank's GPU, whichever was used last") {
  const CudaModel model({.gpus = 2});
  CHECK_NOTHROW(LaunchOnCudaModel({.ranks = 2}, [](World& world) {
    world.device();
    MakeCudaDevice({.ordinal = 1 - world.rank()});
    world.all().Barrier();
  }));
}

}  // namespace
}  // namespace weft::testing
