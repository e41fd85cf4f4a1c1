#pragma once

#include <functional>
#include <map>
#include <memory>
#include <unordered_set>

#include "weft/kernels/cuda/graph_capture.h"
#include "weft/kernels/cuda/memory_pool.h"
#include "weft/kernels/cuda/staging_ring.h"
#include "weft/kernels/cuda/streams.h"
#include "weft/kernels/cuda_device.h"
#include "weft/kernels/grid/gemm.h"
#include "weft/kernels/grid/grid_loops.h"
#include "weft/kernels/grid/library_use.h"

namespace weft::kernels {

class AttentionLibrary;
class Blas;

// One Device's resources on its GPU. It is the Backend of grid/grid_loops.h.
class CudaBackend {
 public:
  // `check` is called before the first use of each kind of library call, and throws if it is wrong.
  CudaBackend(const CudaOptions& options, std::function<void(const Tensor&)> reach,
              std::function<void(const LibraryUse&)> check);
  // Waits for the compute stream.
  ~CudaBackend();

  Streams& streams() { return streams_; }
  MemoryPool& pool() { return pool_; }
  GraphCapture& graphs() { return graphs_; }

  void Run(const KernelCall& call);
  // `kernel` has one parameter.
  void LaunchKernel(const void* kernel, const Grid& grid, const void* argument);

  // launch.cuh defines this.
  template <typename Program>
  void Launch(const Grid& grid, const Program& program);
  int max_blocks() const { return max_blocks_; }
  void* Allocate(int64_t bytes) { return graphs_.Allocate(bytes); }
  void Free(void* data) { graphs_.Free(data); }
  void Upload(const void* host, void* device, int64_t bytes) {
    graphs_.Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes);
  // Waits for the compute stream, and throws if a kernel met a bad index.
  void Synchronize();
  void SortPairs(const SortablePairs& pairs);
  bool Multiply(const Gemm& gemm);
  bool Attend(const FusedAttention& call);
  // Whether the library may take this kind of call. The first question runs the kind's self-check.
  bool Trusts(const LibraryUse& use);
  void Reach(const Tensor& tensor) const { reach_(tensor); }
  BadIndex* bad_index() const { return static_cast<BadIndex*>(bad_index_.get()); }

 private:
  enum class Verdict : uint8_t { kNotRunYet, kRan, kRefused };

  Streams streams_;
  MemoryPool pool_;
  StagingRing ring_;
  GraphCapture graphs_;
  PinnedMemory bad_index_;
  std::function<void(const Tensor&)> reach_;
  std::function<void(const LibraryUse&)> check_;
  std::map<LibraryUse, Verdict> verdicts_;
  bool allow_tf32_;
  int max_blocks_;
  int max_block_memory_;
  std::unordered_set<const void*> launched_;
  std::unordered_set<size_t> sort_sizes_;  // The bit widths of the counts sorted so far.
  GridLoops<CudaBackend>::Buffer<void> workspace_;
  std::unique_ptr<Blas> blas_;                                  // Made for the first product.
  std::optional<std::unique_ptr<AttentionLibrary>> attention_;  // Loaded on first use.
};

}  // namespace weft::kernels
