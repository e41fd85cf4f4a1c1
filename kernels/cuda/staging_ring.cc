#include "weft/kernels/cuda/staging_ring.h"

#include <algorithm>
#include <cstring>

#include "weft/kernels/cuda/runtime.h"

namespace weft::kernels {

PinnedMemory AllocatePinned(int64_t bytes) {
  void* data = nullptr;
  CheckCuda(Cuda().HostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped),
            "cudaHostAlloc");
  return PinnedMemory(data);
}

StagingRing::StagingRing(const Streams& streams)
    : streams_(streams), memory_(AllocatePinned(kSegments * kSegmentBytes)) {
  // An event that was never recorded counts as having happened.
  for (OwnedEvent& event : emptied_) event = MakeEvent();
}

void StagingRing::Upload(const void* host, void* device, int64_t bytes) {
  streams_.Bind();
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = std::min(bytes - done, kSegmentBytes);
    if (used_ + count > kSegmentBytes) Advance();
    std::byte* staged = static_cast<std::byte*>(memory_.get()) + segment_ * kSegmentBytes + used_;
    std::memcpy(staged, static_cast<const std::byte*>(host) + done, count);
    used_ += count;
    CheckCuda(Cuda().MemcpyAsync(static_cast<std::byte*>(device) + done, staged, count,
                                 cudaMemcpyHostToDevice, streams_.compute()),
              "copying to the GPU");
    done += count;
  }
}

void StagingRing::Advance() {
  CheckCuda(Cuda().EventRecord(emptied_[segment_].get(), streams_.compute()), "cudaEventRecord");
  const int next = (segment_ + 1) % kSegments;
  streams_.Await(emptied_[next].get());
  segment_ = next;
  used_ = 0;
}

}  // namespace weft::kernels
