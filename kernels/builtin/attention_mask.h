#pragma once

#include "weft/kernels/builtin/attention_args.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {

// The keys from `begin` up to, but not including, `end`.
struct KeyRange {
  int64_t begin, end;

  WEFT_INLINE int64_t size() const { return end - begin; }
  WEFT_INLINE bool Contains(int64_t key) const { return key >= begin && key < end; }
};

// Says which keys each query sees. VisibleKeys is the only code that knows the rules. Every body of
// attention and of its gradient, and their cost, ask it, so a new kind of mask is added there.
class AttentionMask {
 public:
  AttentionMask(const AttentionArgs& args, const AttentionTensors& tensors)
      : queries_(tensors.query.size(1)),
        keys_(tensors.key.size(1)),
        first_query_(args.first_query),
        window_(args.window),
        causal_(args.causal) {}

  // Returns the keys that one query of one row of the batch sees. Callers rely on two things: the
  // range may be empty but is never reversed, and neither of its ends falls as the query rises.
  WEFT_INLINE KeyRange VisibleKeys(int64_t /*batch*/, int64_t query) const {
    const int64_t position = first_query_ + query;
    const int64_t begin = window_ > 0 ? position + 1 - window_ : 0;
    const int64_t end = causal_ ? position + 1 : keys_;
    return {Clamped(begin), Clamped(end)};
  }

  // Returns the smallest range that holds all the keys of `count` queries, starting at `first`.
  WEFT_INLINE KeyRange KeysOfQueries(int64_t batch, int64_t first, int64_t count) const {
    if (count == 0) return {0, 0};
    return {VisibleKeys(batch, first).begin, VisibleKeys(batch, first + count - 1).end};
  }

  // Returns the first query that sees `key` or a later one, or the number of queries if none does.
  WEFT_INLINE int64_t FirstQueryReaching(int64_t batch, int64_t key) const {
    int64_t low = 0;
    for (int64_t high = queries_; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (VisibleKeys(batch, middle).end > key) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  // Counts the pairs of a query and a key that it sees, for `count` queries starting at `first`.
  // Each end of the range moves by at most one key from a query to the next. So if an end has moved
  // by none or by all of the steps, it moved evenly, and a dry run need not visit every query.
  int64_t CountPairs(int64_t batch, int64_t first, int64_t count) const {
    if (count == 0) return 0;
    const KeyRange low = VisibleKeys(batch, first), high = VisibleKeys(batch, first + count - 1);
    const auto is_even = [&](int64_t moved) { return moved == 0 || moved == count - 1; };
    if (is_even(high.begin - low.begin) && is_even(high.end - low.end)) {
      return (low.size() + high.size()) * count / 2;
    }
    const int64_t half = count / 2;
    return CountPairs(batch, first, half) + CountPairs(batch, first + half, count - half);
  }

 private:
  WEFT_INLINE int64_t Clamped(int64_t key) const { return key < 0 ? 0 : Least(key, keys_); }

  int64_t queries_, keys_, first_query_, window_;
  bool causal_;
};

}  // namespace weft::kernels
