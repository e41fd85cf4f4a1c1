#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace weft::kernels {

// Throws, naming `call` and the error, unless it succeeded.
void CheckCuda(cudaError_t status, const char* call);

// For destructors, which cannot throw: writes a failure to stderr.
void ReportCuda(cudaError_t status, const char* call) noexcept;

struct CudaDestroyer {
  void operator()(cudaStream_t stream) const;
  void operator()(cudaEvent_t event) const;
  void operator()(cudaMemPool_t pool) const;
  void operator()(cudaGraph_t graph) const;
  void operator()(cudaGraphExec_t graph) const;
  void operator()(void* pinned_memory) const;
};

template <typename Handle>
using CudaOwned = std::unique_ptr<std::remove_pointer_t<Handle>, CudaDestroyer>;

}  // namespace weft::kernels
