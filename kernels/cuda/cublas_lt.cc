#include "weft/kernels/cuda/cublas_lt.h"

#include <dlfcn.h>

#include <string>

#include "weft/base/error.h"
#include "weft/kernels/cuda/open_library.h"

namespace weft::kernels {

CublasLt CublasLt::Load() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  void* library = OpenCudaLibrary(name, "cuBLAS");
  const auto find = [&]<typename Fn>(Fn& function, const char* symbol) {
    function = reinterpret_cast<Fn>(dlsym(library, symbol));
    if (function == nullptr) FailRun("cannot load cuBLAS: {} has no {}", name, symbol);
  };
  CublasLt lt = {};
  find(lt.create, "cublasLtCreate");
  find(lt.destroy, "cublasLtDestroy");
  find(lt.status_string, "cublasLtGetStatusString");
  find(lt.create_operation, "cublasLtMatmulDescCreate");
  find(lt.destroy_operation, "cublasLtMatmulDescDestroy");
  find(lt.set_operation, "cublasLtMatmulDescSetAttribute");
  find(lt.create_layout, "cublasLtMatrixLayoutCreate");
  find(lt.destroy_layout, "cublasLtMatrixLayoutDestroy");
  find(lt.set_layout, "cublasLtMatrixLayoutSetAttribute");
  find(lt.create_preference, "cublasLtMatmulPreferenceCreate");
  find(lt.destroy_preference, "cublasLtMatmulPreferenceDestroy");
  find(lt.set_preference, "cublasLtMatmulPreferenceSetAttribute");
  find(lt.heuristic, "cublasLtMatmulAlgoGetHeuristic");
  find(lt.matmul, "cublasLtMatmul");
  return lt;
}

void CublasLt::Check(cublasStatus_t status, const char* call) const {
  if (status != CUBLAS_STATUS_SUCCESS) FailRun("{} failed: {}", call, status_string(status));
}

}  // namespace weft::kernels
