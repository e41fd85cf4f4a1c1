#include "weft/kernels/cuda/open_library.h"

#include <dlfcn.h>

#include "weft/base/error.h"

namespace weft::kernels {

void* OpenCudaLibrary(const std::string& file, std::string_view product) {
  if (void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string why = dlerror();
  if (void* library = dlopen((WEFT_CUDA_LIBRARIES "/" + file).c_str(), RTLD_NOW | RTLD_LOCAL)) {
    return library;
  }
  FailRun("cannot load {}: {}. Add the folder of {} to LD_LIBRARY_PATH", product, why, file);
}

}  // namespace weft::kernels
