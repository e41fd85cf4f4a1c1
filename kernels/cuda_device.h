#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/kernels/device.h"

namespace weft {

// The GPUs that this process can use.
struct GpuInventory {
  std::vector<std::string> names;  // By ordinal.
  std::string why_none;            // Why `names` is empty: no toolkit at build time, no driver, ...
};
GpuInventory FindGpus();

struct CudaOptions {
  int ordinal = 0;
  // Lets f32 products round their inputs to TF32, which is faster and less exact.
  bool allow_tf32 = false;
  // A cudaStream_t of the caller's to use as the compute stream. weft does not destroy it. Null
  // is CUDA's default stream, and with no value the device makes a stream of its own.
  std::optional<void*> stream;
};

// Binds the calling thread to the GPU. Throws, saying why, if it cannot be used.
std::shared_ptr<Device> MakeCudaDevice(const CudaOptions& options = {});

}  // namespace weft
