#pragma once

#include <functional>
#include <memory>
#include <unordered_set>

#include "weft/kernels/cuda/memory_pool.h"
#include "weft/kernels/cuda/staging_ring.h"
#include "weft/kernels/cuda/streams.h"
#include "weft/kernels/cuda_device.h"
#include "weft/kernels/grid/gemm.h"
#include "weft/kernels/grid/grid_loops.h"

namespace weft::kernels {

class Blas;

// One Device's resources on its GPU. It is the Backend of grid/grid_loops.h.
class CudaBackend {
 public:
  CudaBackend(const CudaOptions& options, std::function<void(const Tensor&)> reach);
  // Waits for the compute stream.
  ~CudaBackend();

  Streams& streams() { return streams_; }
  MemoryPool& pool() { return pool_; }

  void Run(const KernelCall& call) { call.type_->run_on_cuda(*this, call.kernel_); }

  // launch.cuh defines this.
  template <typename Program>
  void Launch(const Grid& grid, const Program& program);
  int max_blocks() const { return max_blocks_; }
  void* Allocate(int64_t bytes) { return pool_.Allocate(bytes); }
  void Free(void* data) { pool_.Free(data); }
  void Upload(const void* host, void* device, int64_t bytes) { ring_.Upload(host, device, bytes); }
  void SortPairs(const SortablePairs& pairs);
  bool Multiply(const Gemm& gemm);
  void Reach(const Tensor& tensor) const { reach_(tensor); }
  BadIndex* bad_index() const { return static_cast<BadIndex*>(bad_index_.get()); }

 private:
  // `kernel` has one parameter.
  void LaunchKernel(const void* kernel, const Grid& grid, const void* argument);

  Streams streams_;
  MemoryPool pool_;
  StagingRing ring_;
  PinnedMemory bad_index_;
  std::function<void(const Tensor&)> reach_;
  bool allow_tf32_;
  int max_blocks_;
  int max_block_memory_;
  std::unordered_set<const void*> launched_;
  std::unordered_set<size_t> sort_sizes_;  // The bit widths of the counts sorted so far.
  GridLoops<CudaBackend>::Buffer<void> workspace_;
  std::unique_ptr<Blas> blas_;  // Made for the first product.
};

}  // namespace weft::kernels
