#pragma once

#include "weft/kernels/portable/group.h"
#include "weft/kernels/portable/scalar_math.h"
#include "weft/kernels/tensor.h"

// Helpers for kernels that work on the rows of a matrix. They widen 16-bit floats as they read
// them, and round results as they write them.
namespace weft::kernels {

// Gives every thread of the group the sum of fn(in[i]...) over the n elements of the lines.
template <typename W, typename Group, typename Fn, typename... In>
WEFT_INLINE W SumLine(const Group& group, int64_t n, const Fn& fn, Line<In>... in) {
  return FoldLine(
      group, n, SumReducer<W>{}, [&](int64_t, In... values) { return fn(Widen(values)...); },
      in...);
}

// Sets out[i] = fn(in[i]...) for the n elements of the lines.
template <typename Group, typename T, typename Fn, typename... In>
WEFT_INLINE void WriteLine(const Group& group, int64_t n, T* out, const Fn& fn, Line<In>... in) {
  MapLine(
      group, n, LineAt(out), [&](int64_t, In... values) { return Round<T>(fn(Widen(values)...)); },
      in...);
}

// Calls body(group, row) for each row of the matrix `x`, unless it is empty.
template <typename Loops, typename Body>
void LaunchRows(Loops& loops, const Tensor& x, const Body& body) {
  if (x.elements() > 0) loops.Rows(x.size(0), x.size(1), body);
}

}  // namespace weft::kernels
