#pragma once

#include "weft/dtensor/dtensor.h"

namespace weft::internal {

// Returns each row's cross-entropy against a target that puts spread[c] on each class c, and
// peak[row] more on the class labels[row]. The classes are the last dim of the logits, and may be
// split. `log_sum_exp` is the logits' own and is detached: the logits' gradient accounts for it.
// The labels are i64 and in range, and the other tensors and the result have the Widened dtype.
DTensor SmoothedRowLosses(const DTensor& logits, const DTensor& log_sum_exp, const DTensor& labels,
                          const DTensor& peak, const DTensor& spread);

}  // namespace weft::internal
