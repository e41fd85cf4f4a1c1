#pragma once

#include <algorithm>

#include "weft/kernels/portable/group.h"
#include "weft/kernels/tensor.h"

// Reductions along the middle dim of [outer, n, inner]. A Reduction is a struct with these members:
//
//   reducer                 combines two states (see scalar_math.h)
//   Fold(group, segment)    returns the state of one segment
//   Finish(output, state)   writes one result
namespace weft::kernels {

struct Middle {
  int64_t outer, n, inner;

  static Middle Of(const Tensor& x) { return {x.size(0), x.size(1), x.size(2)}; }
};

// Positions [first, first + count) of the middle dim, which start at element `offset`.
struct Segment {
  int64_t offset, stride, first, count;
};

template <typename Reduction>
using StateOf = typename decltype(Reduction::reducer)::State;

// Folds one segment for each row. The rows are numbered as [outer, segment, inner].
template <typename Reduction>
struct FoldSegments {
  Reduction reduction;
  Middle shape;
  int64_t segments, length;
  StateOf<Reduction>* states;  // [outer, inner, segments], unless there is only one segment.

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const int64_t line = row / shape.inner;
    const int64_t inner = row - line * shape.inner;
    const int64_t outer = line / segments;
    const int64_t segment = line - outer * segments;
    const int64_t first = segment * length;
    const auto state =
        reduction.Fold(group, Segment{(outer * shape.n + first) * shape.inner + inner, shape.inner,
                                      first, Least(shape.n - first, length)});
    const int64_t output = outer * shape.inner + inner;
    Once(group, [&] {
      if (segments == 1) {
        reduction.Finish(output, state);
      } else {
        states[output * segments + segment] = state;
      }
    });
  }
};

template <typename Reduction>
struct FoldStates {
  Reduction reduction;
  int64_t segments;
  const StateOf<Reduction>* states;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t output) const {
    const auto state = group.Fold(segments, reduction.reducer,
                                  [&](int64_t i) { return states[output * segments + i]; });
    Once(group, [&] { reduction.Finish(output, state); });
  }
};

// A long dim is cut up so that few outputs still fill the device. The cuts depend on the shape
// alone, so the number of threads does not change a sum.
inline int64_t SegmentLength(const Middle& shape) {
  constexpr int64_t kEnoughOutputs = 1 << 16;
  constexpr int64_t kMostSegments = 1024;
  if (shape.outer * shape.inner >= kEnoughOutputs) return std::max<int64_t>(shape.n, 1);
  const int64_t shortest = shape.inner == 1 ? 16384 : 64;
  return CeilDiv(std::max<int64_t>(shape.n, 1), shortest * kMostSegments) * shortest;
}

template <typename Loops, typename Reduction>
void LaunchReduction(Loops& loops, const Middle& shape, const Reduction& reduction) {
  const int64_t outputs = shape.outer * shape.inner;
  const int64_t length = SegmentLength(shape);
  const int64_t segments = std::max<int64_t>(CeilDiv(shape.n, length), 1);
  const auto states =
      loops.template Scratch<StateOf<Reduction>>(segments == 1 ? 0 : outputs * segments);
  const FoldSegments<Reduction> fold = {reduction, shape, segments, length, states.get()};
  if (shape.inner == 1) {
    loops.Rows(outputs * segments, Least(shape.n, length), fold);
  } else {
    loops.ForEach(outputs * segments, Least(shape.n, length),
                  RowPerThread<FoldSegments<Reduction>>{fold});
  }
  if (segments > 1) {
    loops.Rows(outputs, segments, FoldStates<Reduction>{reduction, segments, states.get()});
  }
}

}  // namespace weft::kernels
