#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "op_case.h"

// What each op of the table should give, worked out in plain loops over doubles from PyTorch's
// definitions. No oracle calls an op or a kernel.
namespace weft::testing {

using Row = std::vector<double>;
using Arrays = std::vector<Array>;

struct OracleCall {
  const Arrays& in;
  op_table::Settings s;
  uint64_t random_key;  // The key of the Philox stream that the call draws from.

  // Returns the dim under `key`, counted from the first of `ndim`. A 0-d tensor has one dim.
  int Dim(int ndim, std::string_view key = "dim") const {
    return NormalizeDim(s.Dim(key), std::max(ndim, 1), key);
  }
  // Returns the same for the key "dim" and the first input.
  int Dim() const { return Dim(in[0].shape.size()); }
};

// An oracle returns every output, with its shape and dtype. The key is the op's first name.
using Oracles = std::map<std::string_view, std::function<Arrays(const OracleCall&)>>;

Oracles ElementwiseOracles();
Oracles ReductionOracles();
Oracles ShapeOracles();
Oracles NetworkOracles();

// Returns the index of the element at a row-major position.
inline Dims IndexAt(const Shape& shape, int64_t position) {
  Dims index = shape;
  for (int dim = shape.size() - 1; dim >= 0; position /= shape[dim--]) {
    index[dim] = position % shape[dim];
  }
  return index;
}

// Returns the row-major position of an index in a shape that broadcasts to it.
inline int64_t PositionOf(const Shape& shape, const Dims& index) {
  int64_t position = 0;
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int64_t size = shape[dim];
    position = position * size + (size == 1 ? 0 : index[dim + index.size() - shape.size()]);
  }
  return position;
}

inline double At(const Array& array, const Dims& index) {
  return array.values.at(PositionOf(array.shape, index));
}

inline Array Tabulate(const Shape& shape, const std::function<double(const Dims&)>& element,
                      DType dtype = DType::kF64) {
  Array array = {shape, dtype};
  for (int64_t i = 0; i < shape.product(); ++i) array.values.push_back(element(IndexAt(shape, i)));
  return array;
}

// Returns the elements of `x` along `dim` that pass through `index`.
inline Row RowThrough(const Array& x, int dim, const Dims& index) {
  if (x.shape.empty()) return x.values;
  return Tabulate({x.shape[dim]}, [&](const Dims& i) { return At(x, index.With(dim, i[0])); })
      .values;
}

}  // namespace weft::testing
