#pragma once

#include "weft/kernels/builtin/attention_args.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {

// The keys from `begin` up to, but not including, `end`. It may be empty, but is never reversed.
struct KeyRange {
  int64_t begin, end;

  WEFT_INLINE int64_t size() const { return end - begin; }
  WEFT_INLINE bool Contains(int64_t key) const { return key >= begin && key < end; }

  // Returns the part of this range that is in `outer`. Even an empty result lies inside `outer`.
  WEFT_INLINE KeyRange Within(KeyRange outer) const {
    const int64_t first = begin < outer.begin ? outer.begin : Least(begin, outer.end);
    return {first, end < first ? first : Least(end, outer.end)};
  }
  // Returns the smallest range that holds the keys of both.
  WEFT_INLINE KeyRange Joined(KeyRange other) const {
    if (size() == 0 || other.size() == 0) return size() == 0 ? other : *this;
    return {Least(begin, other.begin), end > other.end ? end : other.end};
  }

  friend bool operator==(KeyRange, KeyRange) = default;
};

// Says which keys each query sees. VisibleKeys is the only code that knows the rules. Every body of
// attention and of its gradient, and their cost, ask it, so a new kind of mask is added there.
class AttentionMask {
 public:
  // `spans` may be null. It must be in memory that the mask's user can read.
  AttentionMask(const AttentionArgs& args, int64_t queries, int64_t keys,
                const QuerySpan* spans = nullptr)
      : spans_(spans),
        queries_(queries),
        keys_(keys),
        first_query_(args.first_query),
        first_key_(args.first_key),
        window_(args.window),
        causal_(args.causal) {}
  AttentionMask(const AttentionArgs& args, const AttentionTensors& tensors, const QuerySpan* spans)
      : AttentionMask(args, tensors.query.size(1), tensors.key.size(1), spans) {}
  AttentionMask(const AttentionArgs& args, const AttentionTensors& tensors)
      : AttentionMask(args, tensors, tensors.spans.data<QuerySpan>()) {}

  // This and the results below count from the first key that the tensors hold.
  WEFT_INLINE QuerySpan SpanOf(int64_t batch, int64_t query) const {
    if (spans_ == nullptr) return {first_query_ + query - first_key_, 0, keys_};
    const QuerySpan span = spans_[batch * queries_ + query];
    const KeyRange keys =
        KeyRange{span.first_key - first_key_, span.end_key - first_key_}.Within({0, keys_});
    return {span.position - first_key_, keys.begin, keys.end};
  }

  // Returns the keys that one query of one row of the batch sees.
  WEFT_INLINE KeyRange VisibleKeys(int64_t batch, int64_t query) const {
    const QuerySpan span = SpanOf(batch, query);
    KeyRange band = {0, keys_};
    if (window_ > 0) band = {span.position + 1 - window_, span.position + window_};
    if (causal_) band.end = span.position + 1;
    return band.Within({span.first_key, span.end_key});
  }

  // Returns a range that holds all the keys of `count` queries, starting at `first`.
  WEFT_INLINE KeyRange KeysOfQueries(int64_t batch, int64_t first, int64_t count) const {
    if (count == 0) return {0, 0};
    // Without spans, neither end of the range falls as the query rises.
    if (spans_ == nullptr) {
      return {VisibleKeys(batch, first).begin, VisibleKeys(batch, first + count - 1).end};
    }
    KeyRange all = {0, 0};
    for (int64_t i = first; i < first + count; ++i) all = all.Joined(VisibleKeys(batch, i));
    return all;
  }

  // Counts the pairs of a query and a key that it sees, for `count` queries of one row, starting at
  // `first`. The mask must have no spans, so each end of the range moves by at most one key from a
  // query to the next. If an end has moved by none or by all of the steps, it moved evenly, and a
  // dry run need not visit every query.
  int64_t CountPairs(int64_t first, int64_t count) const {
    if (count == 0) return 0;
    const KeyRange low = VisibleKeys(0, first), high = VisibleKeys(0, first + count - 1);
    const auto is_even = [&](int64_t moved) { return moved == 0 || moved == count - 1; };
    if (is_even(high.begin - low.begin) && is_even(high.end - low.end)) {
      return (low.size() + high.size()) * count / 2;
    }
    const int64_t half = count / 2;
    return CountPairs(first, half) + CountPairs(first + half, count - half);
  }

 private:
  const QuerySpan* spans_;
  int64_t queries_, keys_, first_query_, first_key_, window_;
  bool causal_;
};

}  // namespace weft::kernels
