#include "weft/kernels/portable/layout.h"

namespace weft::kernels {
namespace {

// `strides_of(dim)` gives every operand's stride along a dim of `shape`.
template <typename StridesOf>
Layout Merge(const Shape& shape, const StridesOf& strides_of) {
  Layout layout;
  layout.elements = shape.product();
  layout.sizes[0] = 1;
  layout.strides[0] = {};
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (shape[dim] == 1) continue;
    const Offsets strides = strides_of(dim);
    const int last = layout.ndim - 1;
    bool continues = layout.sizes[last] != 1;
    for (int k = 0; k < kMaxOperands; ++k) {
      continues = continues && strides.of[k] == layout.strides[last].of[k] * layout.sizes[last];
    }
    if (continues) {
      layout.sizes[last] *= shape[dim];
    } else {
      const int slot = layout.sizes[last] == 1 ? last : layout.ndim++;
      layout.sizes[slot] = shape[dim];
      layout.strides[slot] = strides;
    }
  }
  return layout;
}

}  // namespace

Layout MakeLayout(std::initializer_list<const Tensor*> operands) {
  const Shape& shape = (*operands.begin())->shape();
  return Merge(shape, [&](int dim) {
    Offsets strides = {};
    int k = 0;
    for (const Tensor* operand : operands) {
      const int own = dim - (shape.size() - operand->ndim());
      strides.of[k++] = own < 0 || operand->size(own) == 1 ? 0 : operand->strides()[own];
    }
    return strides;
  });
}

Layout MakeLayout(const Shape& shape, const Dims& strides) {
  const Dims contiguous = ContiguousStrides(shape);
  return Merge(shape, [&](int dim) { return Offsets{{contiguous[dim], strides[dim]}}; });
}

}  // namespace weft::kernels
