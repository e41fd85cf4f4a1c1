#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "weft/kernels/cuda/memory_pool.h"
#include "weft/kernels/cuda/staging_ring.h"

namespace weft::kernels {

// Captures one Device's work as CUDA graphs. A graph freezes addresses, and a capture can neither
// use the pool nor read the staging ring, so all of the Device's allocations and uploads pass
// through here.
class GraphCapture {
 public:
  // A graph, and an arena that holds whatever was allocated while it was captured. No part of the
  // arena is used twice, so the order of the graph's streams cannot matter to it.
  struct Graph {
    std::byte* arena;
    int64_t size, used = 0;
    int64_t owners = 1;  // The caller of Capture, and each block that is not freed yet.
    CudaOwned<cudaGraphExec_t> instance;
    std::vector<void*> kept;  // Older blocks that were freed during the capture, and may be read.
    std::vector<std::pair<void*, std::string>> uploads;
    bool uses_communication = false;
  };

  GraphCapture(Streams& streams, MemoryPool& pool, StagingRing& ring)
      : streams_(streams), pool_(pool), ring_(ring) {}

  void* Allocate(int64_t bytes);
  void Free(void* data) noexcept;  // Any thread may call this.
  void Upload(const void* host, void* device, int64_t bytes);
  void NoteCommunication();

  // Runs `step`, and returns the size of the arena that a capture of it needs.
  int64_t Measure(const std::function<void()>& step);
  // Records the work of `step` without running it.
  Graph& Capture(int64_t arena_bytes, const std::function<void()>& step);
  void Launch(const Graph& graph);
  // Destroys the graph. Its arena lasts until the last tensor in it is gone.
  void Release(Graph& graph) noexcept;
  // Ends a capture, and destroys all graphs, after which they cannot be launched.
  void DropAll() noexcept;

 private:
  void SetCapturing(Graph* graph);
  void EndFailedCapture() noexcept;
  void FreeBlock(void* data);

  Streams& streams_;
  MemoryPool& pool_;
  StagingRing& ring_;
  int64_t requested_ = 0;  // All the bytes that have been allocated or uploaded.
  std::mutex mutex_;       // Guards the rest against Free.
  std::list<Graph> graphs_;
  Graph* capturing_ = nullptr;
};

}  // namespace weft::kernels
