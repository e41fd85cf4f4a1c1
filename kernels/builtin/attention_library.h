#pragma once

#include <algorithm>
#include <vector>

#include "weft/kernels/builtin/attention_pieces.h"
#include "weft/kernels/builtin/attention_tiles.h"
#include "weft/kernels/kernel.h"

// Runs attention and its gradient through cuDNN, piece by piece. The small kernels here give the
// library its lengths and statistics, and keep weft's promise for queries that see no key.
namespace weft::kernels::attention {

struct Gradients {
  const Tensor &dout, &dquery, &dkey, &dvalue;
};

template <typename T>
struct FillWith {
  T* data;
  T value;
  WEFT_INLINE void operator()(int64_t i) const { data[i] = value; }
};

// Writes one row's lengths, and a ragged piece's offsets.
struct WriteLengths {
  AttentionMask mask;
  int64_t first_row, queries, keys;
  bool reads_spans;
  RaggedOffsets offsets;
  int32_t *query_lengths, *key_lengths;
  RaggedOffsets* offsets_out;

  WEFT_INLINE void operator()(int64_t row) const {
    int64_t seeing = queries, length = keys;
    if (reads_spans) {
      // Only the last queries can lose all their keys to a length, and they are left out.
      length = Least(mask.SpanOf(first_row + row, 0).end_key, keys);
      for (int64_t low = 0; low < seeing;) {
        const int64_t middle = low + (seeing - low) / 2;
        if (mask.VisibleKeys(first_row + row, middle).size() > 0) {
          low = middle + 1;
        } else {
          seeing = middle;
        }
      }
    }
    query_lengths[row] = static_cast<int32_t>(seeing);
    key_lengths[row] = static_cast<int32_t>(length > 0 ? length : 1);
    if (row == 0) *offsets_out = offsets;
  }
};

// Copies one query's log-sum-exp between weft's layout and the library's.
template <typename T>
struct MoveStatistic {
  // With this in place of -inf, backward gives every key a probability of 0 instead of NaN.
  static constexpr float kNoKey = 1e30F;

  Problem<T> p;
  float* statistics;
  int64_t strides[3];
  int64_t first_row, first_head, first_query, heads, queries;
  bool backward;

  WEFT_INLINE void operator()(int64_t i) const {
    const int64_t batch = i / (heads * queries), query = i / heads % queries, own = i % heads;
    const int64_t head = first_head + own;
    const Row<float> row = p.RowAt((first_row + batch) * p.kv_heads + head / p.group_size,
                                   (first_query + query) * p.group_size + head % p.group_size);
    float& theirs = statistics[batch * strides[0] + own * strides[1] + query * strides[2]];
    float& ours = p.log_sum_exp[row.number];
    if (backward) {
      theirs = ours == Lowest<float>() ? kNoKey : ours;
      return;
    }
    int64_t key = row.visible.begin;
    while (key < row.visible.end && p.Score(row, key, 0) == Lowest<float>()) ++key;
    ours = key < row.visible.end ? theirs : Lowest<float>();
    if (key < row.visible.end) return;
    for (int d = 0; d < p.dim; ++d) p.out[row.number * p.dim + d] = T();
  }
};

// Adds one element of a piece's key or value gradient to the sum over the pieces.
template <typename T>
struct AddPieceGradient {
  const T* part;
  float* sum;
  int64_t width, keys;
  int64_t row_stride, token_stride;

  WEFT_INLINE void operator()(int64_t i) const {
    const int64_t at =
        i / (width * keys) * row_stride + i / width % keys * token_stride + i % width;
    sum[at] += Widen(part[at]);
  }
};

template <typename T>
struct RoundSum {
  const float* sum;
  T* out;
  WEFT_INLINE void operator()(int64_t i) const { out[i] = Round<T>(sum[i]); }
};

template <typename T, typename Loops>
class LibraryCall {
 public:
  LibraryCall(Loops& loops, const AttentionArgs& args, const AttentionTensors& tensors,
              const Gradients* gradients)
      : loops_(loops), t_(tensors), g_(gradients), p_(args, tensors, Pass::kForward) {}

  bool Run(const std::vector<Piece>& pieces) {
    // Only one band for the whole batch, with no lengths, is sure to write every result.
    const bool writes_all = !t_.spans.defined() && pieces[0].queries == p_.queries &&
                            (g_ == nullptr || pieces[0].keys.size() == p_.keys);
    if (g_ == nullptr) {
      if (!writes_all) {
        Zero(p_.out, t_.out.elements());
        loops_.ForEach(t_.log_sum_exp.elements(), 1,
                       FillWith<float>{p_.log_sum_exp, Lowest<float>()});
      }
      return std::ranges::all_of(pieces, [&](const Piece& piece) { return RunPiece(piece); });
    }

    const int64_t n = g_->dkey.elements();
    T* const grads[] = {g_->dkey.template data<T>(), g_->dvalue.template data<T>()};
    if (!writes_all) {
      Zero(g_->dquery.template data<T>(), g_->dquery.elements());
      for (T* grad : grads) Zero(grad, n);
    }
    const bool shares_keys = ShareKeys(pieces);
    const auto sums = loops_.template Scratch<float>(shares_keys ? 2 * n : 0);
    if (shares_keys) Zero(sums.get(), 2 * n);
    for (const Piece& piece : pieces) {
      if (!RunPiece(piece)) return false;
      const FusedAttentionShape& s = piece.shape;
      const int64_t width = s.kv_heads * s.dim, at = KeyGradOffset(piece);
      for (int i = 0; shares_keys && i < 2; ++i) {
        loops_.ForEach(s.batch * piece.keys.size() * width, 1,
                       AddPieceGradient<T>{grads[i] + at, sums.get() + i * n + at, width,
                                           piece.keys.size(), s.key_grad[0], s.key_grad[2]});
      }
    }
    for (int i = 0; shares_keys && i < 2; ++i) {
      loops_.ForEach(n, 1, RoundSum<T>{sums.get() + i * n, grads[i]});
    }
    return true;
  }

 private:
  // The pieces of a row come in order, and those of one run differ only in their heads.
  static bool ShareKeys(const std::vector<Piece>& pieces) {
    int64_t row = -1, reached = 0;
    for (const Piece& piece : pieces) {
      if (piece.first_kv_head != 0) continue;
      if (piece.first_row == row && piece.keys.begin < reached) return true;
      row = piece.first_row;
      reached = piece.keys.end;
    }
    return false;
  }

  // A head is a whole number of packets.
  template <typename U>
  void Zero(U* data, int64_t n) {
    using Bytes = Packet<uint32_t, 4>;
    loops_.ForEach(n * sizeof(U) / sizeof(Bytes), 1,
                   FillWith<Bytes>{reinterpret_cast<Bytes*>(data), {}});
  }

  int64_t KeyGradOffset(const Piece& piece) const {
    return ((piece.first_row * p_.keys + piece.keys.begin) * p_.kv_heads + piece.first_kv_head) *
           p_.dim;
  }

  // Returns the address of the piece's first element in a tensor whose dim 1 counts tokens.
  template <typename U = T>
  static U* Corner(const Tensor& x, const Piece& piece, int64_t token) {
    const Dims& strides = x.strides();
    return x.data<U>() + piece.first_row * strides[0] + token * strides[1] +
           piece.first_kv_head * strides[2];
  }

  bool RunPiece(const Piece& piece) {
    const FusedAttentionShape& s = piece.shape;
    const int64_t first = piece.first_query, queries = piece.queries, keys = piece.keys.size();
    const auto statistics = loops_.template Scratch<float>(s.batch * s.heads() * s.queries);
    const auto query_lengths = loops_.template Scratch<int32_t>(s.batch);
    const auto key_lengths = loops_.template Scratch<int32_t>(s.batch);
    const auto offsets = loops_.template Scratch<RaggedOffsets>(1);
    const FusedAttentionShape::Strides layout = s.statistics();
    loops_.ForEach(s.batch, 32,
                   WriteLengths{p_.mask,
                                piece.first_row,
                                queries,
                                keys,
                                t_.spans.defined() && !s.ragged,
                                {{0, queries * s.query[2]},
                                 {0, keys * s.key[2]},
                                 {0, keys * s.value[2]},
                                 {0, queries * s.out[2]},
                                 {0, keys * s.key_grad[2]},
                                 {0, queries * layout[2]}},
                                query_lengths.get(),
                                key_lengths.get(),
                                offsets.get()});
    const auto move_statistics = [&] {
      loops_.ForEach(s.batch * queries * s.heads(), 4,
                     MoveStatistic<T>{p_,
                                      statistics.get(),
                                      {layout[0], layout[1], layout[2]},
                                      piece.first_row,
                                      piece.first_kv_head * s.group,
                                      first,
                                      s.heads(),
                                      queries,
                                      s.backward});
    };
    FusedAttention call = {.shape = s,
                           .query = Corner(t_.query, piece, first),
                           .key = Corner(t_.key, piece, piece.keys.begin),
                           .value = Corner(t_.value, piece, piece.keys.begin),
                           .bias = s.has_bias ? Corner<float>(t_.bias, piece, first) : nullptr,
                           .out = Corner(t_.out, piece, first),
                           .statistics = statistics.get(),
                           .query_lengths = query_lengths.get(),
                           .key_lengths = key_lengths.get(),
                           .offsets = offsets.get()};
    if (s.backward) {
      call.dout = Corner(g_->dout, piece, first);
      call.dquery = Corner(g_->dquery, piece, first);
      call.dkey = g_->dkey.template data<T>() + KeyGradOffset(piece);
      call.dvalue = g_->dvalue.template data<T>() + KeyGradOffset(piece);
      move_statistics();
    }
    if (!loops_.backend().Attend(call)) return false;
    if (!s.backward) move_statistics();
    return true;
  }

  Loops& loops_;
  const AttentionTensors& t_;
  const Gradients* g_;
  Problem<T> p_;
};

// Runs the forward pass, or with `gradients` the backward pass, of a call that SuitsLibrary. It
// returns false if the addresses, the values of the spans or the library rule that out after all.
template <typename Loops>
bool RunInLibrary(Loops& loops, const AttentionArgs& args, const AttentionTensors& t,
                  const Gradients* gradients) {
  const auto aligned = [](const auto&... tensors) {
    return ((reinterpret_cast<uintptr_t>(tensors.data()) % 16 == 0) && ...);
  };
  const bool backward = gradients != nullptr;
  if (!aligned(t.query, t.key, t.value, t.out, t.bias)) return false;
  if (backward &&
      !aligned(gradients->dout, gradients->dquery, gradients->dkey, gradients->dvalue)) {
    return false;
  }
  std::vector<QuerySpan> spans;
  if (NeedsSpansOnHost(args, t, backward)) {
    spans.resize(t.spans.size(0) * t.spans.size(1));
    loops.backend().Download(t.spans.data(), spans.data(), t.spans.bytes());
  }
  const std::vector<Piece> pieces = CutIntoPieces(args, t, spans, backward);
  if (pieces.empty()) return false;
  if (t.query.dtype() == DType::kF16) {
    return LibraryCall<Float16, Loops>(loops, args, t, gradients).Run(pieces);
  }
  return LibraryCall<BFloat16, Loops>(loops, args, t, gradients).Run(pieces);
}

}  // namespace weft::kernels::attention
