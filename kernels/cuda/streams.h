#pragma once

#include <functional>
#include <optional>

#include "weft/kernels/cuda/status.h"
#include "weft/kernels/device.h"

namespace weft::kernels {

using OwnedEvent = CudaOwned<cudaEvent_t>;

// On the current GPU, without timing.
OwnedEvent MakeEvent();

bool HasHappened(cudaEvent_t event);

// Makes a GPU current for a while, on a thread that may be working with another. Never throws.
class ScopedGpu {
 public:
  explicit ScopedGpu(int ordinal);
  ScopedGpu(const ScopedGpu&) = delete;
  ScopedGpu& operator=(const ScopedGpu&) = delete;
  ~ScopedGpu();

 private:
  int ordinal_;
  int previous_ = 0;
};

// One Device's two streams, and the host's waits for them.
class Streams {
 public:
  // Makes a compute stream of its own if none is given.
  Streams(int ordinal, std::optional<void*> compute);

  int ordinal() const { return ordinal_; }
  cudaStream_t compute() const { return compute_; }
  cudaStream_t get(Stream stream) const {
    return stream == Stream::kCompute ? compute_ : communication_.get();
  }

  // Makes the GPU current on this thread. One thread may drive Devices on several GPUs.
  void Bind() const;

  // These poll, since a blocking call could not be ended when a peer dies.
  void AwaitCompute() const;
  void Await(cudaEvent_t event) const;
  // Comes before the first launch of a kernel. CUDA loads it then, and may wait for the whole GPU
  // while it does: beyond the watchdog's reach, and holding up threads that a collective needs.
  void AwaitBeforeLoading() const;
  void SetWatchdog(std::function<void(double)> poll) { watchdog_ = std::move(poll); }

  // While a graph is captured, nothing runs, so the host's waits throw.
  bool capturing() const { return capturing_; }
  void set_capturing(bool capturing) { capturing_ = capturing; }

 private:
  using OwnedStream = CudaOwned<cudaStream_t>;

  void Poll(const std::function<bool()>& done) const;

  int ordinal_;
  OwnedStream own_compute_, communication_;
  cudaStream_t compute_;
  std::function<void(double)> watchdog_;
  bool capturing_ = false;
};

}  // namespace weft::kernels
