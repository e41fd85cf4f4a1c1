#include "weft/kernels/cuda/memory_pool.h"

#include <algorithm>
#include <cstdint>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/kernels/cuda/runtime.h"

namespace weft::kernels {

MemoryPool::MemoryPool(const Streams& streams) : streams_(streams) {
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, streams.ordinal()};
  cudaMemPool_t pool = nullptr;
  CheckCuda(Cuda().MemPoolCreate(&pool, &properties), "cudaMemPoolCreate");
  pool_.reset(pool);
  // By default a pool gives its memory back at every synchronisation.
  uint64_t keep = UINT64_MAX;
  CheckCuda(Cuda().MemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep),
            "cudaMemPoolSetAttribute");
}

void* MemoryPool::Allocate(int64_t bytes) {
  streams_.Bind();
  void* data = nullptr;
  const auto attempt = [&] {
    const cudaError_t status = Cuda().MallocFromPoolAsync(&data, std::max<int64_t>(bytes, 1),
                                                          pool_.get(), streams_.compute());
    if (status == cudaErrorMemoryAllocation) {
      static_cast<void>(Cuda().GetLastError());
      return false;
    }
    CheckCuda(status, "cudaMallocFromPoolAsync");
    return true;
  };
  if (attempt()) return data;

  // Blocks can go back to the driver, and be joined, only once their frees have been reached. The
  // second call does not block, but is what tells the pool so.
  streams_.AwaitCompute();
  CheckCuda(Cuda().StreamSynchronize(streams_.compute()), "cudaStreamSynchronize");
  CheckCuda(Cuda().MemPoolTrimTo(pool_.get(), 0), "cudaMemPoolTrimTo");
  if (attempt()) return data;
  size_t available = 0;
  size_t total = 0;
  CheckCuda(Cuda().MemGetInfo(&available, &total), "cudaMemGetInfo");
  FailRun("out of memory: cannot allocate {} on GPU {}, where {} of {} are free",
          internal::FormatBytes(bytes), streams_.ordinal(), internal::FormatBytes(available),
          internal::FormatBytes(total));
}

void MemoryPool::Free(void* data) noexcept {
  const ScopedGpu gpu(streams_.ordinal());
  ReportCuda(Cuda().FreeAsync(data, streams_.compute()), "cudaFreeAsync");
}

bool MemoryPool::ShareWith(int ordinal) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(shared_with_, ordinal) != shared_with_.end()) return true;
  int possible = 0;
  CheckCuda(Cuda().DeviceCanAccessPeer(&possible, ordinal, streams_.ordinal()),
            "cudaDeviceCanAccessPeer");
  if (possible == 0) return false;
  const cudaMemAccessDesc access = {{cudaMemLocationTypeDevice, ordinal},
                                    cudaMemAccessFlagsProtReadWrite};
  CheckCuda(Cuda().MemPoolSetAccess(pool_.get(), &access, 1), "cudaMemPoolSetAccess");
  shared_with_.push_back(ordinal);
  return true;
}

}  // namespace weft::kernels
