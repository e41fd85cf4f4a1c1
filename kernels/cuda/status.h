#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace weft::kernels {

// Throws, naming `call` and the error, unless it succeeded.
void CheckCuda(cudaError_t status, const char* call);

// For destructors, which cannot throw: writes a failure to stderr.
void ReportCuda(cudaError_t status, const char* call) noexcept;

template <auto kDestroy>
struct CudaDestroyer {
  template <typename T>
  void operator()(T* handle) const {
    ReportCuda(kDestroy(handle), "releasing a CUDA resource");
  }
};

template <typename Handle, auto kDestroy>
using CudaOwned = std::unique_ptr<std::remove_pointer_t<Handle>, CudaDestroyer<kDestroy>>;

}  // namespace weft::kernels
