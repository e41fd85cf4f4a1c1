#pragma once

#include "weft/kernels/cuda/launch.cuh"

// The part of a kernel's table entry that nvcc builds. Only the files that weft_kernel_library
// generates include this.
namespace weft::internal {

template <typename Kernel>
void RunOnCuda(kernels::CudaBackend& gpu, const void* kernel) {
  kernels::GridLoops<kernels::CudaBackend>(gpu).Run(*static_cast<const Kernel*>(kernel));
}

}  // namespace weft::internal
