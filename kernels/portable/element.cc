#include "weft/kernels/portable/element.h"

#include "weft/base/error.h"

namespace weft::kernels {

void FailDType(DType dtype) { Fail("this kernel does not take {} tensors", dtype); }

}  // namespace weft::kernels
