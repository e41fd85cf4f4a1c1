#pragma once

#include <mutex>
#include <vector>

#include "weft/kernels/cuda/streams.h"

namespace weft::kernels {

// GPU memory that is valid in the order of one compute stream. Whoever uses it on another stream
// keeps it until the compute stream has waited for that use.
//
// Each Device has a pool of its own: in a shared one, the driver could hand a block from one rank
// to another, and make the second wait for the first.
class MemoryPool {
 public:
  explicit MemoryPool(const Streams& streams);

  // 256-byte aligned. Throws, with the size, if there is no room.
  void* Allocate(int64_t bytes);

  // Any thread may call these.
  void Free(void* data) noexcept;
  // Lets kernels on that GPU read and write all of the pool's memory, present and future. False
  // if the GPUs have no such link.
  bool ShareWith(int ordinal);

 private:
  const Streams& streams_;
  CudaOwned<cudaMemPool_t> pool_;
  std::mutex mutex_;
  std::vector<int> shared_with_;
};

}  // namespace weft::kernels
