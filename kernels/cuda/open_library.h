#pragma once

#include <string>
#include <string_view>

namespace weft::kernels {

// Loads one of NVIDIA's shared libraries for good. It looks where the dynamic loader does, and then
// in the toolkit that weft was built with. If the file is in neither, the error names `product`.
void* OpenCudaLibrary(const std::string& file, std::string_view product);

}  // namespace weft::kernels
