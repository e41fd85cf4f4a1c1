#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <optional>
#include <string_view>

#include "weft/kernels/grid/fused_attention.h"

namespace weft::kernels {

// Runs fused attention on one stream of the current GPU, and remembers the graph of each shape.
class AttentionLibrary {
 public:
  virtual ~AttentionLibrary() = default;

  virtual bool HasPlanned(const FusedAttentionShape& shape) const = 0;
  // Compiles the shape if it is new. Returns the bytes of workspace that it needs, or nothing if
  // the library cannot run it on this GPU.
  virtual std::optional<int64_t> Plan(const FusedAttentionShape& shape) = 0;
  // The call's shape must be the last that was planned.
  virtual void Run(const FusedAttention& call, void* workspace) = 0;
};

// Returns null if weft was built without cuDNN, or if WEFT_CUDNN is 0. Otherwise it throws, saying
// why, if cuDNN cannot be loaded.
std::unique_ptr<AttentionLibrary> LoadCudnnAttention(cudaStream_t stream);

// Builds the shape's graph for a GPU that is only described, in cuDNN's JSON, and returns the bytes
// of its workspace. Without `compile`, it only asks whether cuDNN has an engine, and returns 0.
// Throws with cuDNN's reason if it refuses.
int64_t BuildCudnnAttention(const FusedAttentionShape& shape, std::string_view gpu, int sm_version,
                            bool compile);

}  // namespace weft::kernels
