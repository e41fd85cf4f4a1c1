#pragma once

#include "weft/kernels/builtin/attention_mask.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {
namespace attention {

// Numbers each row's runs of equal document ids, so that a run can be found by bisection.
struct NumberRuns {
  const int64_t* documents;
  int64_t* runs;
  int64_t keys;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t row) const {
    const int64_t* ids = documents + row * keys;
    group.Scan(
        keys, [&](int64_t i) -> int64_t { return i > 0 && ids[i] != ids[i - 1] ? 1 : 0; },
        [&](int64_t i, int64_t run) { runs[row * keys + i] = run; });
  }
};

struct FindSpan {
  // Positions are held within this, so that adding a window to one cannot overflow.
  static constexpr int64_t kFarthest = int64_t{1} << 61;

  const int64_t *positions, *lengths, *runs;
  QuerySpan* spans;
  int64_t queries, keys, first_query;

  WEFT_INLINE void operator()(int64_t i) const {
    const int64_t row = i / queries;
    int64_t position = positions != nullptr ? positions[i] : first_query + i % queries;
    position = position < -kFarthest ? -kFarthest : Least(position, kFarthest);
    KeyRange range = {0, keys};
    if (runs != nullptr && !range.Contains(position)) {
      range = {0, 0};
    } else if (runs != nullptr) {
      const int64_t run = runs[row * keys + position];
      range = {StartOfRun(row, run), StartOfRun(row, run + 1)};
    }
    if (lengths != nullptr) range = KeyRange{0, lengths[row]}.Within(range);
    spans[i] = {position, range.begin, range.end};
  }

  WEFT_INLINE int64_t StartOfRun(int64_t row, int64_t run) const {
    int64_t low = 0;
    for (int64_t high = keys; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (runs[row * keys + middle] < run) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

}  // namespace attention

// Writes the `spans` of AttentionTensors. The inputs are i64, and any of them may be undefined:
// `positions` is [batch, queries], `lengths` is [batch] and `documents` is [batch, keys]. A query
// is in the run of equal documents that holds the key at its position.
struct AttentionSpans {
  static constexpr std::string_view kName = "attention_spans";

  const Tensor &positions, &lengths, &documents;
  int64_t first_query, keys;
  const Tensor& spans;

  Cost cost() const { return OnePassOver(spans, positions, lengths, documents); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    const auto runs = loops.template Scratch<int64_t>(documents.elements());
    if (runs) {
      LaunchRows(loops, documents,
                 attention::NumberRuns{documents.data<int64_t>(), runs.get(), keys});
    }
    loops.ForEach(
        spans.size(0) * spans.size(1), 32,
        attention::FindSpan{positions.data<int64_t>(), lengths.data<int64_t>(), runs.get(),
                            spans.data<QuerySpan>(), spans.size(1), keys, first_query});
  }
};

}  // namespace weft::kernels
