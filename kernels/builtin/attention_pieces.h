#pragma once

#include <span>
#include <vector>

#include "weft/kernels/builtin/attention_mask.h"
#include "weft/kernels/grid/fused_attention.h"

// How a call of attention is cut into calls that cuDNN can run. These are pure functions.
namespace weft::kernels::attention {

// cuDNN's repeatable backward pass needs two bytes for each score, so it gets at most this many
// bytes' worth of scores at a time.
inline constexpr int64_t kMostScoreBytes = int64_t{1} << 30;

// Whether the call has so few queries that it is best spread over its keys, as in decoding.
bool HasFewQueries(const AttentionTensors& tensors);

// Whether cuDNN can run the call, as far as shapes, strides, dtypes and options tell.
bool SuitsLibrary(const AttentionArgs& args, const AttentionTensors& tensors);

// Whether CutIntoPieces needs the values of the spans.
bool NeedsSpansOnHost(const AttentionArgs& args, const AttentionTensors& tensors, bool backward);

// One call of the library, on `shape.batch` rows and `shape.kv_heads` heads.
struct Piece {
  FusedAttentionShape shape;
  int64_t first_row, first_kv_head;
  int64_t first_query, queries;
  KeyRange keys;
};

// Returns pieces that hold every query that sees a key. A batch whose rows share one band goes as a
// whole. Otherwise each run of neighbouring positions in one document is a ragged piece. The result
// is empty if the mask cannot be cut so, or only into pieces too small to be worth a call each.
std::vector<Piece> CutIntoPieces(const AttentionArgs& args, const AttentionTensors& tensors,
                                 std::span<const QuerySpan> spans, bool backward,
                                 int64_t most_score_bytes = kMostScoreBytes);

}  // namespace weft::kernels::attention
