#pragma once

#include <initializer_list>

#include "weft/kernels/portable/element.h"
#include "weft/kernels/tensor.h"

namespace weft::kernels {

inline constexpr int kMaxOperands = 4;

// One element's distance from the first, in each operand.
struct Offsets {
  int64_t of[kMaxOperands];
};

// How several strided operands walk one shape, in as few dims as possible. Dim 0 is the innermost,
// and a run along it is a "line".
struct Layout {
  int ndim = 1;
  int64_t elements = 0;
  int64_t sizes[kMaxDims];
  Offsets strides[kMaxDims];

  // Returns the offsets of element `column` of line `line` in the first kOperands operands.
  template <int kOperands>
  WEFT_INLINE Offsets Locate(int64_t line, int64_t column) const {
    Offsets at = {};
    for (int k = 0; k < kOperands; ++k) at.of[k] = column * strides[0].of[k];
    for (int dim = 1; dim < ndim; ++dim) {
      const int64_t outer = dim + 1 < ndim ? line / sizes[dim] : 0;
      const int64_t index = line - outer * sizes[dim];
      for (int k = 0; k < kOperands; ++k) at.of[k] += index * strides[dim].of[k];
      line = outer;
    }
    return at;
  }
};

// Returns the layout of operands that broadcast to the shape of the first.
Layout MakeLayout(std::initializer_list<const Tensor*> operands);

// Returns the layout of a contiguous tensor of `shape` and of a second operand with these strides.
Layout MakeLayout(const Shape& shape, const Dims& strides);

// A layout cut into pieces of at most `width` elements of one line.
struct Pieces {
  struct Piece {
    Offsets at;
    int64_t count;
  };

  Pieces(const Layout& whole, int64_t piece_width)
      : layout(whole),
        width(piece_width),
        per_line(CeilDiv(whole.sizes[0], piece_width)),
        count(whole.elements == 0 ? 0 : whole.elements / whole.sizes[0] * per_line) {}

  template <int kOperands>
  WEFT_INLINE Piece Get(int64_t piece) const {
    const int64_t line = layout.ndim == 1 ? 0 : piece / per_line;
    const int64_t column = (piece - line * per_line) * width;
    return {layout.Locate<kOperands>(line, column), Least(layout.sizes[0] - column, width)};
  }

  Layout layout;
  int64_t width, per_line, count;
};

}  // namespace weft::kernels
