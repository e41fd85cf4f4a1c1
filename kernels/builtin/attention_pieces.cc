#include "weft/kernels/builtin/attention_pieces.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

namespace weft::kernels::attention {
namespace {

using Strides = FusedAttentionShape::Strides;

// cuDNN compiles each shape for a second or more, so lengths are rounded up to powers of two.
constexpr int64_t kSmallestBucket = 128;

int64_t Bucket(int64_t length) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(length, kSmallestBucket)));
}

// Returns the strides of a key, or of a tensor like the query, whose two dims of heads become one.
// A dim of size 1 gets a stride of 0. There are none if the heads are not evenly spaced.
std::optional<Strides> StridesOf(const Tensor& x) {
  const auto stride = [&](int dim) { return x.size(dim) > 1 ? x.strides()[dim] : 0; };
  Strides strides = {stride(0), stride(2), stride(1)};
  if (x.ndim() == 5 && x.size(3) > 1) {
    if (x.size(2) > 1 && stride(2) != x.size(3) * stride(3)) return std::nullopt;
    strides[1] = stride(3);
  }
  return strides;
}

bool IsWhole16Bytes(const Strides& strides, DType dtype) {
  return std::ranges::all_of(
      strides, [&](int64_t stride) { return stride >= 0 && stride * SizeOf(dtype) % 16 == 0; });
}

bool IsReadable(const Tensor& x) {
  const std::optional<Strides> strides = StridesOf(x);
  return strides && IsWhole16Bytes(*strides, x.dtype()) && BytesOf(x) == x.bytes();
}

AttentionBand BandOf(const AttentionArgs& args, const AttentionTensors& t, bool bottom_right) {
  AttentionBand band = {.bottom_right = bottom_right};
  if (args.window > 0 && args.window < t.query.size(1) + t.key.size(1)) {
    band.behind = args.window;
    band.ahead = args.window - 1;
  }
  if (args.causal) band.ahead = 0;
  return band;
}

// Whether the band gives these queries of a row exactly their keys.
bool Fits(const AttentionBand& band, const AttentionMask& mask, int64_t row, int64_t first,
          int64_t count) {
  const KeyRange keys = mask.KeysOfQueries(row, first, count);
  if (band.bottom_right && (band.ahead != 0 || count > keys.size())) return false;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t own = (band.bottom_right ? keys.end - count : keys.begin) + i;
    const KeyRange range = {band.behind < 0 ? keys.begin : own + 1 - band.behind,
                            band.ahead < 0 ? keys.end : own + 1 + band.ahead};
    const KeyRange visible = mask.VisibleKeys(row, first + i);
    if (visible.size() == 0 || range.Within(keys) != visible) return false;
  }
  return true;
}

// Returns the call's own band, at either corner, or no band at all, if one of these fits.
std::optional<AttentionBand> FitBand(const AttentionArgs& args, const AttentionTensors& t,
                                     const AttentionMask& mask, int64_t row, int64_t first,
                                     int64_t count) {
  for (const AttentionBand& band : {BandOf(args, t, false), BandOf(args, t, true), {}}) {
    if (Fits(band, mask, row, first, count)) return band;
  }
  return std::nullopt;
}

// The first queries of a run, for which each end of the visible keys either stays or moves by one.
struct Stretch {
  int64_t count;
  AttentionBand band;
};

// A window that reaches into another rank's keys has no corner on the diagonal, but is made of such
// stretches. cuDNN's backward pass takes no bound behind without one ahead.
Stretch FirstStretch(const AttentionMask& mask, int64_t row, int64_t first, int64_t count) {
  const auto step = [&](int64_t i) {
    const KeyRange a = mask.VisibleKeys(row, first + i - 1), b = mask.VisibleKeys(row, first + i);
    return std::pair(b.begin != a.begin, b.end != a.end);
  };
  int64_t length = std::min<int64_t>(count, 2);
  const auto [begin_moves, end_moves] = length > 1 ? step(1) : std::pair(false, false);
  while (length < count && step(length) == step(1)) ++length;
  const int64_t seen = mask.VisibleKeys(row, first).size();
  if (begin_moves) return {length, {.behind = 1, .ahead = end_moves ? seen - 1 : Bucket(seen)}};
  return {length, end_moves ? AttentionBand{.ahead = 0, .bottom_right = true} : AttentionBand()};
}

// Returns the band of a batch that can go as a whole, with its lengths left on the device.
std::optional<AttentionBand> BandOfBatch(const AttentionArgs& args, const AttentionTensors& t,
                                         bool backward, int64_t most_score_bytes) {
  const int64_t queries = t.query.size(1);
  const AttentionMask mask(args, t, nullptr);
  const KeyRange keys = mask.KeysOfQueries(0, 0, queries);
  if (backward && 2 * t.query.size(3) * queries * keys.size() > most_score_bytes) return {};
  if (t.spans.defined() && !args.only_lengths) return {};
  const bool extras = t.spans.defined() || t.bias.defined();
  // A lone row of an odd length is most likely a prompt, and the next will have another length.
  const bool odd = queries % kSmallestBucket != 0 || keys.size() % kSmallestBucket != 0;
  if (!extras && t.query.size(0) == 1 && odd) return {};
  // So are causal queries with keys to spare, which are a cache's. Each chunk sees more of them.
  if (!extras && !backward && args.causal && keys.end < t.key.size(1)) return {};
  const std::optional<AttentionBand> band = FitBand(args, t, mask, 0, 0, queries);
  // A length would move the bottom right corner, and cuDNN takes no bias with that corner.
  if (band && extras && (band->bottom_right || keys.begin > 0)) return {};
  return band;
}

class Cutter {
 public:
  Cutter(const AttentionArgs& args, const AttentionTensors& tensors, bool backward,
         int64_t most_score_bytes)
      : args_(args), t_(tensors), backward_(backward), most_score_bytes_(most_score_bytes) {}

  // Adds the pieces of these queries in `rows` rows, with as many heads and rows in each as fit.
  void Add(int64_t first_row, int64_t rows, int64_t first, int64_t count, KeyRange keys,
           const AttentionBand& band, bool ragged) {
    FusedAttentionShape shape = ShapeOf(ragged ? Bucket(count) : count,
                                        ragged ? Bucket(keys.size()) : keys.size(), band, ragged);
    const int64_t kv_heads = t_.query.size(2);
    const int64_t room =
        backward_ ? most_score_bytes_ / ScoreBytes(shape.queries, shape.keys) : rows * kv_heads;
    const int64_t most_heads = std::clamp<int64_t>(room, 1, kv_heads);
    const int64_t most_rows = std::max<int64_t>(room / kv_heads, 1);
    for (int64_t row = 0; row < rows; row += most_rows) {
      for (int64_t head = 0; head < kv_heads; head += most_heads) {
        shape.batch = std::min(most_rows, rows - row);
        shape.kv_heads = std::min(most_heads, kv_heads - head);
        pieces.push_back({shape, first_row + row, head, first, count, keys});
      }
    }
  }

  // Adds a run of queries as ragged pieces. Returns false if no band describes it.
  bool AddRun(const AttentionMask& mask, int64_t row, int64_t first, int64_t count) {
    const KeyRange keys = mask.KeysOfQueries(row, first, count);
    if (keys.size() == 0) return true;
    if (backward_ && count > kSmallestBucket &&
        ScoreBytes(Bucket(count), Bucket(keys.size())) > most_score_bytes_) {
      const int64_t half = Bucket(count) / 2;
      return AddRun(mask, row, first, half) && AddRun(mask, row, first + half, count - half);
    }
    const std::optional<AttentionBand> band = FitBand(args_, t_, mask, row, first, count);
    if (band) {
      Add(row, 1, first, count, keys, *band, /*ragged=*/true);
      return true;
    }
    // Queries in a row's padding no longer follow the diagonal, but may have a band of their own.
    const QuerySpan span = mask.SpanOf(row, first);
    const int64_t inside = span.end_key - span.position;
    if (inside > 0 && inside < count) {
      return AddRun(mask, row, first, inside) && AddRun(mask, row, first + inside, count - inside);
    }
    const Stretch stretch = FirstStretch(mask, row, first, count);
    if (!Fits(stretch.band, mask, row, first, stretch.count)) return false;
    Add(row, 1, first, stretch.count, mask.KeysOfQueries(row, first, stretch.count), stretch.band,
        /*ragged=*/true);
    return AddRun(mask, row, first + stretch.count, count - stretch.count);
  }

  std::vector<Piece> pieces;

 private:
  int64_t ScoreBytes(int64_t queries, int64_t keys) const {
    return 2 * t_.query.size(3) * queries * keys;
  }

  FusedAttentionShape ShapeOf(int64_t queries, int64_t keys, const AttentionBand& band,
                              bool ragged) const {
    const int64_t kv_heads = t_.query.size(2), dim = t_.query.size(4);
    // cuDNN checks the strides of dims of size 1 too, and a ragged row must not show its length.
    const auto completed = [&](Strides strides, int64_t tokens) {
      if (strides[1] == 0) strides[1] = dim;
      if (strides[2] == 0) strides[2] = dim;
      if (strides[0] == 0 || ragged) strides[0] = tokens * strides[2];
      return strides;
    };
    const auto strides = [&](const Tensor& x, int64_t tokens) {
      return completed(StridesOf(x).value_or(Strides()), tokens);
    };
    return {.dtype = t_.query.dtype(),
            .backward = backward_,
            .queries = queries,
            .keys = keys,
            .group = t_.query.size(3),
            .dim = dim,
            .scale = static_cast<float>(args_.scale),
            .band = band,
            .ragged = ragged,
            .query = strides(t_.query, queries),
            .key = strides(t_.key, keys),
            .value = strides(t_.value, keys),
            .out = strides(t_.out, queries),
            .key_grad = completed({t_.key.size(1) * kv_heads * dim, dim, kv_heads * dim}, keys),
            .has_bias = t_.bias.defined(),
            .bias = t_.bias.defined() ? StridesOf(t_.bias).value_or(Strides()) : Strides()};
  }

  const AttentionArgs& args_;
  const AttentionTensors& t_;
  bool backward_;
  int64_t most_score_bytes_;
};

// Whether the query goes on with the run of the one before it.
bool Continues(const AttentionMask& mask, int64_t row, int64_t query) {
  const QuerySpan a = mask.SpanOf(row, query - 1), b = mask.SpanOf(row, query);
  const auto is_blind = [&](int64_t i) { return mask.VisibleKeys(row, i).size() == 0; };
  // Padding sees no key, and makes one run whatever its positions are.
  if (is_blind(query) || is_blind(query - 1)) return is_blind(query) && is_blind(query - 1);
  return b.position == a.position + 1 && b.first_key == a.first_key && b.end_key == a.end_key;
}

}  // namespace

bool HasFewQueries(const AttentionTensors& t) {
  return t.query.size(1) == 1 || t.query.size(1) * t.query.size(3) <= 8;
}

bool SuitsLibrary(const AttentionArgs& args, const AttentionTensors& t) {
  const int64_t dim = t.query.size(4);
  // cuDNN's dropout cannot draw the masks that weft draws on every mesh.
  if (SizeOf(t.query.dtype()) != 2 || args.dropout != 0 || dim % 8 != 0 || dim > 256 ||
      t.query.elements() == 0 || t.key.elements() == 0 || HasFewQueries(t) || !(args.scale > 0) ||
      std::max(t.query.size(1), t.key.size(1)) > 1 << 28 || !IsReadable(t.query) ||
      !IsReadable(t.key) || !IsReadable(t.value)) {
    return false;
  }
  if (!t.bias.defined()) return true;
  const std::optional<Strides> bias = StridesOf(t.bias);
  return bias && IsWhole16Bytes(*bias, t.bias.dtype()) &&
         BandOfBatch(args, t, /*backward=*/false, kMostScoreBytes);
}

bool NeedsSpansOnHost(const AttentionArgs& args, const AttentionTensors& t, bool backward) {
  return t.spans.defined() && !BandOfBatch(args, t, backward, kMostScoreBytes);
}

std::vector<Piece> CutIntoPieces(const AttentionArgs& args, const AttentionTensors& t,
                                 std::span<const QuerySpan> spans, bool backward,
                                 int64_t most_score_bytes) {
  const int64_t batch = t.query.size(0), queries = t.query.size(1);
  const AttentionMask mask(args, t, spans.empty() ? nullptr : spans.data());
  Cutter cutter(args, t, backward, most_score_bytes);
  if (const auto band = BandOfBatch(args, t, backward, most_score_bytes)) {
    const KeyRange keys = AttentionMask(args, t, nullptr).KeysOfQueries(0, 0, queries);
    cutter.Add(0, batch, 0, queries, keys, *band, /*ragged=*/false);
    return cutter.pieces;
  }
  if (t.bias.defined()) return {};
  int64_t runs_left = batch * (4 + queries / 16);
  for (int64_t row = 0; row < batch; ++row) {
    for (int64_t first = 0, end = 1; first < queries; first = end++) {
      while (end < queries && Continues(mask, row, end)) ++end;
      if (--runs_left < 0 || !cutter.AddRun(mask, row, first, end - first)) return {};
    }
  }
  return cutter.pieces;
}

}  // namespace weft::kernels::attention
