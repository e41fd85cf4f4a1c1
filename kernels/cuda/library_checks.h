#pragma once

#include "weft/kernels/device.h"
#include "weft/kernels/grid/library_use.h"

namespace weft::kernels {

// Whether weft was built with cuDNN, and WEFT_CUDNN is not 0.
bool UsesCudnn();

// Runs a small case of this kind of call on `gpu`, and the portable body on the host. Throws,
// naming the kind and an element, if they differ by more than rounding explains.
void CheckLibraryUse(Device& gpu, const LibraryUse& use);

// Has a CUDA device run that check, unless it has already. Returns false if the library refused the
// check's case, in which event the device keeps the whole kind away from it.
bool TrustsLibrary(Device& gpu, const LibraryUse& use);

}  // namespace weft::kernels
