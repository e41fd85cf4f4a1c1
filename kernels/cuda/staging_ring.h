#pragma once

#include <array>
#include <cstddef>

#include "weft/kernels/cuda/streams.h"

namespace weft::kernels {

using PinnedMemory = CudaOwned<void*>;

// Host memory that every GPU can reach at the same address.
PinnedMemory AllocatePinned(int64_t bytes);

// Uploads through pinned memory, since a copy from ordinary memory may wait for the stream, beyond
// the watchdog's reach. The host waits only when it is a whole ring ahead of the GPU.
class StagingRing {
 public:
  explicit StagingRing(const Streams& streams);

  void Upload(const void* host, void* device, int64_t bytes);

 private:
  static constexpr int kSegments = 8;
  static constexpr int64_t kSegmentBytes = 1 << 20;

  void Advance();

  const Streams& streams_;
  PinnedMemory memory_;
  std::array<OwnedEvent, kSegments> emptied_;  // After the last copy out of each segment.
  int segment_ = 0;
  int64_t used_ = 0;
};

}  // namespace weft::kernels
