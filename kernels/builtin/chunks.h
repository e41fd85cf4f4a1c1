#pragma once

#include "weft/kernels/portable/element.h"

namespace weft::kernels {

// The elements that one group of threads takes, in the kernels that cut tensors into chunks.
inline constexpr int64_t kChunk = 8192;

// One launch covers many tensors by cutting each into chunks and numbering them all. A table has
// an entry for each tensor that is not empty, with its `first_chunk`. This finds a chunk's entry.
template <typename Entry>
WEFT_INLINE const Entry& EntryOf(const Entry* table, int64_t entries, int64_t chunk) {
  int64_t low = 0;
  for (int64_t high = entries; high - low > 1;) {
    const int64_t middle = low + (high - low) / 2;
    if (table[middle].first_chunk <= chunk) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return table[low];
}

}  // namespace weft::kernels
