#include "weft/kernels/grid/gemm.h"

namespace weft::kernels {

std::optional<GemmFactor> AsGemmFactor(const Shape& shape, const Dims& strides) {
  const int last = shape.size() - 1;
  const int64_t batch_stride = shape.size() == 3 && shape[0] > 1 ? strides[0] : 0;
  if (batch_stride < 0) return std::nullopt;
  for (const bool transposed : {false, true}) {
    const int dense = transposed ? last - 1 : last;
    const int other = transposed ? last : last - 1;
    // The stride of a dim of size 1 means nothing, but BLAS checks it all the same.
    const int64_t leading = shape[other] == 1 ? shape[dense] : strides[other];
    if ((shape[dense] == 1 || strides[dense] == 1) && leading >= shape[dense]) {
      return GemmFactor{transposed, leading, batch_stride};
    }
  }
  return std::nullopt;
}

GemmShape RowMajorGemm(DType dtype, const Shape& out, int64_t k, GemmFactor left,
                       GemmFactor right) {
  return {.dtype = dtype,
          .batch = out.size() == 3 ? out[0] : 1,
          .m = out.back(),
          .n = out[out.size() - 2],
          .k = k,
          .a = right,
          .b = left};
}

}  // namespace weft::kernels
