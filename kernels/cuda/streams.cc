#include "weft/kernels/cuda/streams.h"

#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace weft::kernels {
namespace {

bool Finished(cudaError_t query) {
  if (query == cudaErrorNotReady) {
    static_cast<void>(cudaGetLastError());
    return false;
  }
  CheckCuda(query, "work on the GPU");
  return true;
}

// It does not order itself with the default stream.
cudaStream_t MakeStream(int priority) {
  cudaStream_t stream = nullptr;
  CheckCuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
            "cudaStreamCreateWithPriority");
  return stream;
}

}  // namespace

OwnedEvent MakeEvent() {
  cudaEvent_t event = nullptr;
  CheckCuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return OwnedEvent(event);
}

bool HasHappened(cudaEvent_t event) { return Finished(cudaEventQuery(event)); }

ScopedGpu::ScopedGpu(int ordinal) : ordinal_(ordinal) {
  ReportCuda(cudaGetDevice(&previous_), "cudaGetDevice");
  if (previous_ != ordinal_) ReportCuda(cudaSetDevice(ordinal_), "cudaSetDevice");
}

ScopedGpu::~ScopedGpu() {
  if (previous_ != ordinal_) ReportCuda(cudaSetDevice(previous_), "cudaSetDevice");
}

Streams::Streams(int ordinal, cudaStream_t compute) : ordinal_(ordinal), compute_(compute) {
  Bind();
  int lowest = 0;
  int highest = 0;
  CheckCuda(cudaDeviceGetStreamPriorityRange(&lowest, &highest),
            "cudaDeviceGetStreamPriorityRange");
  // Peers wait for a collective, so it goes ahead of kernels that fill the GPU.
  communication_.reset(MakeStream(highest));
  if (compute_ == nullptr) {
    own_compute_.reset(MakeStream(lowest));
    compute_ = own_compute_.get();
  }
}

void Streams::Bind() const { CheckCuda(cudaSetDevice(ordinal_), "cudaSetDevice"); }

void Streams::AwaitCompute() const {
  Bind();
  Poll([&] { return Finished(cudaStreamQuery(compute_)); });
}

void Streams::Await(cudaEvent_t event) const {
  Poll([&] { return HasHappened(event); });
}

void Streams::AwaitBeforeLoading() const {
  const char* loading = std::getenv("CUDA_MODULE_LOADING");
  if (loading != nullptr && std::string_view(loading) == "EAGER") return;
  Poll([&] { return Finished(cudaStreamQuery(communication_.get())); });
}

void Streams::Poll(const std::function<bool()>& done) const {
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
