#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "weft/kernels/cuda/attention_library.h"
#include "weft/kernels/cuda/cublas_lt.h"

namespace weft::kernels {

class CudaBackend;

// clang-format off
#define WEFT_CUDA_FUNCTIONS(F) \
  F(DeviceCanAccessPeer) F(DeviceEnablePeerAccess) F(DeviceGetAttribute) \
  F(DeviceGetStreamPriorityRange) F(EventCreateWithFlags) F(EventDestroy) F(EventQuery) \
  F(EventRecord) F(FreeAsync) F(FreeHost) F(FuncSetAttribute) F(GetDevice) F(GetDeviceCount) \
  F(GetDeviceProperties) F(GetLastError) F(GraphDestroy) F(GraphExecDestroy) \
  F(GraphInstantiateWithFlags) F(GraphLaunch) F(HostAlloc) F(LaunchKernel) F(MallocFromPoolAsync) \
  F(MemGetInfo) F(MemPoolCreate) F(MemPoolDestroy) F(MemPoolSetAccess) F(MemPoolSetAttribute) \
  F(MemPoolTrimTo) F(MemcpyAsync) F(SetDevice) F(StreamBeginCapture) F(StreamCreateWithPriority) \
  F(StreamDestroy) F(StreamEndCapture) F(StreamQuery) F(StreamSynchronize) F(StreamWaitEvent)
// clang-format on

// All that weft's host code asks of CUDA. Tests fill it with a model, and so run the CUDA device
// with no GPU.
struct CudaRuntime {
  // Each of these is the function of the same name with "cuda" in front.
#define WEFT_DECLARE(name) decltype(&cuda##name) name;
  WEFT_CUDA_FUNCTIONS(WEFT_DECLARE)
#undef WEFT_DECLARE

  CublasLt (*load_blas)();
  // This returns null if attention is to stay on weft's own kernels.
  std::unique_ptr<AttentionLibrary> (*load_attention)(cudaStream_t stream);
  // If this is set, it runs the kernel of this name, in place of the code that nvcc built.
  void (*run_kernel)(CudaBackend& backend, std::string_view name, const void* kernel);
};

// Returns the process's table. It may be changed only while no CUDA device exists.
CudaRuntime& Cuda();

}  // namespace weft::kernels
