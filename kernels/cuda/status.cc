#include "weft/kernels/cuda/status.h"

#include <cstdio>

#include "weft/base/error.h"
#include "weft/kernels/cuda/runtime.h"

namespace weft::kernels {

void CheckCuda(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  // CUB would otherwise find this error later, and take it for its own.
  static_cast<void>(Cuda().GetLastError());
  FailRun("{} failed: {} ({})", call, cudaGetErrorString(status), cudaGetErrorName(status));
}

void ReportCuda(cudaError_t status, const char* call) noexcept {
  // A tensor in a static variable may outlive the runtime, which has then freed everything.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  static_cast<void>(Cuda().GetLastError());
  std::fprintf(stderr, "weft: %s failed: %s\n", call, cudaGetErrorString(status));
}

void CudaDestroyer::operator()(cudaStream_t stream) const {
  ReportCuda(Cuda().StreamDestroy(stream), "cudaStreamDestroy");
}

void CudaDestroyer::operator()(cudaEvent_t event) const {
  ReportCuda(Cuda().EventDestroy(event), "cudaEventDestroy");
}

void CudaDestroyer::operator()(cudaMemPool_t pool) const {
  ReportCuda(Cuda().MemPoolDestroy(pool), "cudaMemPoolDestroy");
}

void CudaDestroyer::operator()(cudaGraph_t graph) const {
  ReportCuda(Cuda().GraphDestroy(graph), "cudaGraphDestroy");
}

void CudaDestroyer::operator()(cudaGraphExec_t graph) const {
  ReportCuda(Cuda().GraphExecDestroy(graph), "cudaGraphExecDestroy");
}

void CudaDestroyer::operator()(void* pinned_memory) const {
  ReportCuda(Cuda().FreeHost(pinned_memory), "cudaFreeHost");
}

}  // namespace weft::kernels
