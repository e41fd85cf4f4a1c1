#pragma once

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shard_statistics.h"

// What softmax, the norms and cross-entropy share.
namespace weft::internal {

// Back from the dtype that statistics are kept in. A pending sum cannot be narrowed, unless its
// parts are the rows' own results, as in exact mode.
inline DTensor Narrowed(const DTensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.world().exact() ? CastParts(x, dtype) : Cast(Settled(x), dtype);
}

inline void RequireFloats(Specs specs) {
  for (const Spec& spec : specs) {
    if (!IsFloat(spec.dtype())) Fail("it needs floats");
    if (spec.dtype() != specs[0].dtype()) Fail("the dtypes differ");
  }
}

// `tensor` as a contiguous matrix whose rows are its last `dims` dims.
inline Tensor AsRows(const Tensor& tensor, int dims = 1) {
  const Shape& shape = tensor.shape();
  const int first = shape.size() - dims;
  return tensor.Contiguous().Reshape(
      {shape.Slice(0, first).product(), shape.Slice(first, shape.size()).product()});
}

// `tensor` as a contiguous vector.
inline Tensor AsVector(const Tensor& tensor) {
  return tensor.Contiguous().Reshape({tensor.elements()});
}

}  // namespace weft::internal
