#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "weft/kernels/cuda/cuda_backend.h"

namespace weft::kernels {

void CudaBackend::SortPairs(const SortablePairs& pairs) {
  streams_.Bind();
  // CUB chooses its kernels by the count.
  if (sort_sizes_.insert(std::bit_width(static_cast<uint64_t>(pairs.count))).second) {
    streams_.AwaitBeforeLoading();
  }
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    CheckCuda(cub::DeviceRadixSort::SortPairs(scratch, bytes, pairs.keys, pairs.sorted_keys,
                                              pairs.values, pairs.sorted_values, pairs.count, 0,
                                              pairs.bits, streams_.compute()),
              "cub::DeviceRadixSort");
  };
  sort(nullptr);  // Only finds out how much scratch it needs.
  const GridLoops<CudaBackend>::Buffer<void> scratch(Allocate(bytes), {this});
  sort(scratch.get());
}

}  // namespace weft::kernels
