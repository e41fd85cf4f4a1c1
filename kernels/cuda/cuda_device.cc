#include "weft/kernels/cuda_device.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "weft/base/error.h"
#include "weft/kernels/cuda/cuda_backend.h"
#include "weft/kernels/cuda/graphs.h"
#include "weft/kernels/cuda/library_checks.h"
#include "weft/kernels/cuda/peer_access.h"
#include "weft/kernels/cuda/runtime.h"
#include "weft/kernels/tracing_device.h"

namespace weft {
namespace {

using kernels::CheckCuda;
using kernels::Cuda;

class CudaDevice final : public Device, public std::enable_shared_from_this<CudaDevice> {
 public:
  explicit CudaDevice(const CudaOptions& options)
      : ordinal_(options.ordinal),
        backend_(std::make_unique<kernels::CudaBackend>(
            options, [this](const Tensor& tensor) { Reach(tensor); },
            [this](const kernels::LibraryUse& use) { CheckLibrary(use); })),
        // CUDA cannot capture its default stream.
        allows_graphs_(streams().compute() != nullptr && streams().compute() != cudaStreamLegacy) {}

  // Runs on whichever thread drops the last tensor.
  ~CudaDevice() override {
    const kernels::ScopedGpu gpu(ordinal_);
    backend_.reset();
  }

  // Returns the GPU behind `device`, which a traced run wraps, or null if it is not a GPU.
  static CudaDevice* Of(Device& device) {
    auto* tracing = dynamic_cast<internal::TracingDevice*>(&device);
    return dynamic_cast<CudaDevice*>(tracing != nullptr ? &tracing->inner() : &device);
  }

  kernels::MemoryPool& pool() { return backend_->pool(); }
  kernels::GraphCapture& graphs() { return backend_->graphs(); }
  kernels::Streams& streams() { return backend_->streams(); }
  bool Trusts(const kernels::LibraryUse& use) { return backend_->Trusts(use); }
  bool& allows_graphs() { return allows_graphs_; }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  int ordinal() const override { return ordinal_; }
  void Run(const KernelCall& call) override { backend_->Run(call); }

  internal::Storage* Allocate(int64_t bytes) override {
    auto block = std::make_unique<Block>();
    block->release = Release;
    block->device = this;
    block->owner = shared_from_this();
    block->bytes = bytes;
    block->data = static_cast<std::byte*>(backend_->Allocate(bytes));
    Count(bytes);
    return block.release();
  }
  MemoryStats memory() const override {
    const std::lock_guard lock(mutex_);
    return memory_;
  }
  void ResetPeak() override {
    const std::lock_guard lock(mutex_);
    memory_.peak_bytes = memory_.live_bytes;
  }

  void Upload(const void* host, void* device, int64_t bytes) override {
    backend_->Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    backend_->Download(device, host, bytes);
  }

  Event Record(Stream stream) override {
    streams().Bind();
    kernels::OwnedEvent event = kernels::MakeEvent();
    CheckCuda(Cuda().EventRecord(event.get(), streams().get(stream)), "cudaEventRecord");
    return event;
  }
  void WaitOn(Stream stream, const Event& event) override {
    if (!event) return;
    if (stream == Stream::kCommunication) graphs().NoteCommunication();
    streams().Bind();
    CheckCuda(Cuda().StreamWaitEvent(streams().get(stream), Native(event), cudaEventWaitDefault),
              "cudaStreamWaitEvent");
  }
  bool Reached(const Event& event) override {
    return !event || kernels::HasHappened(Native(event));
  }
  void* native(Stream stream) override {
    streams().Bind();
    return streams().get(stream);
  }

  void Synchronize() override { backend_->Synchronize(); }
  void SetWatchdog(std::function<void(double)> poll) override {
    streams().SetWatchdog(std::move(poll));
  }

 private:
  struct Block : internal::Storage {
    std::shared_ptr<CudaDevice> owner;
    int64_t bytes = 0;
  };

  static void Release(internal::Storage* storage) {
    const std::unique_ptr<Block> block(static_cast<Block*>(storage));
    block->owner->backend_->Free(block->data);
    block->owner->Count(-block->bytes);
  }

  static cudaEvent_t Native(const Event& event) { return static_cast<cudaEvent_t>(event.get()); }

  // The check's tensors are not the program's, so they leave no mark on its peak.
  void CheckLibrary(const kernels::LibraryUse& use) {
    const int64_t peak = memory().peak_bytes;
    kernels::CheckLibraryUse(*this, use);
    const std::lock_guard lock(mutex_);
    memory_.peak_bytes = peak;
  }

  void Count(int64_t bytes) {
    const std::lock_guard lock(mutex_);
    memory_.live_bytes += bytes;
    memory_.peak_bytes = std::max(memory_.peak_bytes, memory_.live_bytes);
  }

  // Access between GPUs is opened on first use: a process with one rank never touches the others.
  void Reach(const Tensor& tensor) {
    if (&tensor.device() == this) return;
    CudaDevice* other = Of(tensor.device());
    if (other == nullptr) {
      Fail("a kernel on GPU {} was given a tensor that is not on a GPU", ordinal_);
    }
    if (other->ordinal_ == ordinal_) return;
    if (!other->pool().ShareWith(ordinal_)) {
      FailRun(
          "GPU {} cannot reach the memory of GPU {}: give each rank a GPU of its own, so that "
          "NCCL carries the traffic, or put all ranks on one",
          ordinal_, other->ordinal_);
    }
    if (!tensor.wrapped()) return;
    streams().Bind();
    const cudaError_t status = Cuda().DeviceEnablePeerAccess(other->ordinal_, 0);
    if (status == cudaErrorPeerAccessAlreadyEnabled) {
      static_cast<void>(Cuda().GetLastError());
    } else {
      CheckCuda(status, "cudaDeviceEnablePeerAccess");
    }
  }

  const int ordinal_;
  std::unique_ptr<kernels::CudaBackend> backend_;
  bool allows_graphs_;
  mutable std::mutex mutex_;  // Guards memory_, since tensors are dropped on any thread.
  MemoryStats memory_;
};

class ReplayedStep {
 public:
  ReplayedStep(CudaDevice& gpu, std::function<void()> step)
      : gpu_(gpu.shared_from_this()), step_(std::move(step)) {}
  ReplayedStep(const ReplayedStep&) = delete;
  ~ReplayedStep() {
    if (graph_ != nullptr) gpu_->graphs().Release(*graph_);
  }

  void Run() {
    // The first run also makes the groups, and only then is it known whether they can be captured.
    if (arena_bytes_ == 0 || !gpu_->allows_graphs()) {
      arena_bytes_ = gpu_->graphs().Measure(step_);
      return;
    }
    if (graph_ == nullptr) graph_ = &gpu_->graphs().Capture(arena_bytes_, step_);
    gpu_->graphs().Launch(*graph_);
  }

 private:
  std::shared_ptr<CudaDevice> gpu_;
  std::function<void()> step_;
  int64_t arena_bytes_ = 0;
  kernels::GraphCapture::Graph* graph_ = nullptr;
};

// Any error means that there are none, and leaves the count unwritten.
int CountGpus(std::string& why_none) {
  int count = 0;
  const cudaError_t status = Cuda().GetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    why_none = fmt::format("there is no NVIDIA driver, or it is too old for CUDA {}",
                           CUDART_VERSION / 1000);
  } else {
    why_none = cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status);
  }
  return 0;
}

}  // namespace

GpuInventory FindGpus() {
  GpuInventory gpus;
  const int count = CountGpus(gpus.why_none);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    cudaDeviceProp properties = {};
    CheckCuda(Cuda().GetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
    gpus.names.emplace_back(properties.name);
  }
  return gpus;
}

std::shared_ptr<Device> MakeCudaDevice(const CudaOptions& options) {
  std::string why_none;
  const int count = CountGpus(why_none);
  if (count == 0) Fail("cannot use GPU {}: {}", options.ordinal, why_none);
  if (options.ordinal < 0 || options.ordinal >= count) {
    Fail("cannot use GPU {}: this process sees GPUs 0 to {}", options.ordinal, count - 1);
  }
  return std::make_shared<CudaDevice>(options);
}

void internal::OfferMemory(Device& gpu, int ordinal) {
  if (ordinal != gpu.ordinal()) CudaDevice::Of(gpu)->pool().ShareWith(ordinal);
}

bool kernels::TrustsLibrary(Device& gpu, const LibraryUse& use) {
  return CudaDevice::Of(gpu)->Trusts(use);
}

std::function<void()> internal::Replaying(Device& device, std::function<void()> step) {
  auto* const gpu = dynamic_cast<CudaDevice*>(&device);
  const char* wanted = std::getenv("WEFT_CUDA_GRAPHS");
  if (gpu == nullptr || (wanted != nullptr && std::string_view(wanted) == "0")) return step;
  return [replayed = std::make_shared<ReplayedStep>(*gpu, std::move(step))] { replayed->Run(); };
}

void internal::ForbidGraphs(Device& device) {
  if (CudaDevice* gpu = CudaDevice::Of(device)) gpu->allows_graphs() = false;
}

bool internal::IsCapturing(Device& device) {
  CudaDevice* const gpu = CudaDevice::Of(device);
  return gpu != nullptr && gpu->streams().capturing();
}

void internal::DropGraphs(Device& device) {
  if (CudaDevice* gpu = CudaDevice::Of(device)) gpu->graphs().DropAll();
}

}  // namespace weft
