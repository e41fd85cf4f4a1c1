#include "weft/kernels/cuda/status.h"

#include <cstdio>

#include "weft/base/error.h"

namespace weft::kernels {

void CheckCuda(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  // CUB would otherwise find this error later, and take it for its own.
  static_cast<void>(cudaGetLastError());
  FailRun("{} failed: {} ({})", call, cudaGetErrorString(status), cudaGetErrorName(status));
}

void ReportCuda(cudaError_t status, const char* call) noexcept {
  // A tensor in a static variable may outlive the runtime, which has then freed everything.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  static_cast<void>(cudaGetLastError());
  std::fprintf(stderr, "weft: %s failed: %s\n", call, cudaGetErrorString(status));
}

}  // namespace weft::kernels
