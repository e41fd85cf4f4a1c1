#include "weft/kernels/cuda/streams.h"

#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "weft/base/error.h"
#include "weft/kernels/cuda/runtime.h"

namespace weft::kernels {
namespace {

bool Finished(cudaError_t query) {
  if (query == cudaErrorNotReady) {
    static_cast<void>(Cuda().GetLastError());
    return false;
  }
  CheckCuda(query, "work on the GPU");
  return true;
}

// It does not order itself with the default stream.
cudaStream_t MakeStream(int priority) {
  cudaStream_t stream = nullptr;
  CheckCuda(Cuda().StreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
            "cudaStreamCreateWithPriority");
  return stream;
}

}  // namespace

OwnedEvent MakeEvent() {
  cudaEvent_t event = nullptr;
  CheckCuda(Cuda().EventCreateWithFlags(&event, cudaEventDisableTiming),
            "cudaEventCreateWithFlags");
  return OwnedEvent(event);
}

bool HasHappened(cudaEvent_t event) { return Finished(Cuda().EventQuery(event)); }

ScopedGpu::ScopedGpu(int ordinal) : ordinal_(ordinal) {
  ReportCuda(Cuda().GetDevice(&previous_), "cudaGetDevice");
  if (previous_ != ordinal_) ReportCuda(Cuda().SetDevice(ordinal_), "cudaSetDevice");
}

ScopedGpu::~ScopedGpu() {
  if (previous_ != ordinal_) ReportCuda(Cuda().SetDevice(previous_), "cudaSetDevice");
}

Streams::Streams(int ordinal, std::optional<void*> compute)
    : ordinal_(ordinal), compute_(static_cast<cudaStream_t>(compute.value_or(nullptr))) {
  Bind();
  int lowest = 0;
  int highest = 0;
  CheckCuda(Cuda().DeviceGetStreamPriorityRange(&lowest, &highest),
            "cudaDeviceGetStreamPriorityRange");
  // Peers wait for a collective, so it goes ahead of kernels that fill the GPU.
  communication_.reset(MakeStream(highest));
  if (!compute) {
    own_compute_.reset(MakeStream(lowest));
    compute_ = own_compute_.get();
  }
}

void Streams::Bind() const { CheckCuda(Cuda().SetDevice(ordinal_), "cudaSetDevice"); }

void Streams::AwaitCompute() const {
  Bind();
  Poll([&] { return Finished(Cuda().StreamQuery(compute_)); });
}

void Streams::Await(cudaEvent_t event) const {
  Poll([&] { return HasHappened(event); });
}

void Streams::AwaitBeforeLoading() const {
  const char* loading = std::getenv("CUDA_MODULE_LOADING");
  if (capturing_ || (loading != nullptr && std::string_view(loading) == "EAGER")) return;
  Poll([&] { return Finished(Cuda().StreamQuery(communication_.get())); });
}

void Streams::Poll(const std::function<bool()>& done) const {
  if (capturing_) FailRun("the host cannot wait for the GPU while a CUDA graph is captured");
  using Clock = std::chrono::steady_clock;
  // Waking from a sleep would add much to a short wait, such as that for one token.
  constexpr std::chrono::milliseconds kSpinFor{20};
  const Clock::time_point start = Clock::now();
  while (!done()) {
    const Clock::duration waited = Clock::now() - start;
    if (watchdog_) watchdog_(std::chrono::duration<double>(waited).count());
    if (waited < kSpinFor) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
}

}  // namespace weft::kernels
