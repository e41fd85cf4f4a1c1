#pragma once

#include "weft/kernels/portable/reduction.h"
#include "weft/kernels/portable/scalar_math.h"

namespace weft::kernels {

// The first bad index since the host last looked, in memory that both host and GPU can reach.
struct BadIndex {
  bool found = false;
  int64_t index = 0;
  int64_t size = 0;
  char op[48] = {};
};

// Throws, and forgets the index, if there is one. The stream must be idle.
void ThrowIfFound(BadIndex& flag);

// A Reduction that raises the flag, so that which index is named does not depend on timing.
struct FindBadIndex {
  ExtremeReducer<int64_t> reducer;
  const int64_t* indices;
  BadIndex report;
  BadIndex* flag;
  int64_t lowest;

  template <typename Group>
  WEFT_INLINE int64_t Fold(const Group& group, const Segment& s) const {
    const auto position_if_bad = [&](int64_t i, int64_t index) {
      return index < lowest || index >= report.size ? s.first + i : reducer.Identity();
    };
    return FoldLine(group, s.count, reducer, position_if_bad, LineAt(indices + s.offset));
  }

  WEFT_INLINE void Finish(int64_t /*output*/, int64_t position) const {
    if (position == reducer.Identity() || flag->found) return;
    *flag = report;
    flag->index = indices[position];
  }
};

}  // namespace weft::kernels
