#include "weft/kernels/cuda/runtime.h"

namespace weft::kernels {

CudaRuntime& Cuda() {
#define WEFT_ADDRESS(name) cuda##name,
  static CudaRuntime runtime = {WEFT_CUDA_FUNCTIONS(WEFT_ADDRESS) CublasLt::Load,
                                LoadCudnnAttention, nullptr};
#undef WEFT_ADDRESS
  return runtime;
}

}  // namespace weft::kernels
