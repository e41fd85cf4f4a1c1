#pragma once

#include "weft/kernels/kernel.h"

// Kernels that go between tokens, [tokens, width], and the rows that stand for them, [tokens * k,
// width]. `places` is [tokens, k] in i64, and names each row once: a token's j-th row is
// places[token, j]. `weights` is [tokens, k] in the Widened dtype, or undefined for weights of 1.
namespace weft::kernels {

template <typename T>
struct TokenRows {
  using W = Wide<T>;

  TokenRows(const Tensor& token_tensor, const Tensor& place_tensor, const Tensor& weight_tensor,
            const Tensor& row_tensor)
      : tokens(token_tensor.data<T>()),
        rows(row_tensor.data<T>()),
        places(place_tensor.data<int64_t>()),
        weights(weight_tensor.data<W>()),
        k(place_tensor.size(1)),
        width(token_tensor.size(1)) {}

  // A slot is a flat position in `places`.
  WEFT_INLINE T* TokenOf(int64_t slot) const { return tokens + slot / k * width; }
  WEFT_INLINE T* RowOf(int64_t slot) const { return rows + places[slot] * width; }
  WEFT_INLINE W WeightOf(int64_t slot) const { return weights != nullptr ? weights[slot] : 1; }

  T *tokens, *rows;
  const int64_t* places;
  W* weights;
  int64_t k, width;
};

template <typename T>
struct SpreadToken {
  TokenRows<T> p;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t slot) const {
    const Wide<T> weight = p.WeightOf(slot);
    WriteLine(
        group, p.width, p.RowOf(slot), [&](Wide<T> x) { return x * weight; },
        LineAt(p.TokenOf(slot)));
  }
};

// Sets each row to its token times its weight.
struct SpreadTokens {
  static constexpr std::string_view kName = "spread_tokens";

  const Tensor &tokens, &places, &weights, &rows;

  Cost cost() const { return OnePassOver(tokens, places, weights, rows); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(rows.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, rows, SpreadToken<T>{{tokens, places, weights, rows}});
    });
  }
};

template <typename T>
struct SumTokenRow {
  TokenRows<T> p;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t token) const {
    constexpr int kWidth = kPacketWidth<Group::kVectors, T>;
    ForEachPacket<kWidth>(group, p.width, [&](int64_t first, int count) {
      Wide<T> sums[kWidth] = {};
      for (int64_t slot = token * p.k; slot < (token + 1) * p.k; ++slot) {
        const Packet<T, kWidth> row = Load<kWidth>(LineAt(p.RowOf(slot)), first, count);
        const Wide<T> weight = p.WeightOf(slot);
        WEFT_UNROLL
        for (int i = 0; i < kWidth; ++i) sums[i] += Widen(row.values[i]) * weight;
      }
      Packet<T, kWidth> result;
      WEFT_UNROLL
      for (int i = 0; i < kWidth; ++i) result.values[i] = Round<T>(sums[i]);
      Store(result, LineAt(p.tokens + token * p.width), first, count);
    });
  }
};

// Sets each token to the sum of its rows times their weights.
struct SumTokenRows {
  static constexpr std::string_view kName = "sum_token_rows";

  const Tensor &rows, &places, &weights, &tokens;

  Cost cost() const { return OnePassOver(rows, places, weights, tokens); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(rows.dtype(), [&]<typename T>(T) {
      LaunchRows(loops, tokens, SumTokenRow<T>{{tokens, places, weights, rows}});
    });
  }
};

template <typename T>
struct DotTokenRow {
  TokenRows<T> p;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t slot) const {
    using W = Wide<T>;
    const W dot = SumLine<W>(
        group, p.width, [](W a, W b) { return a * b; }, LineAt(p.TokenOf(slot)),
        LineAt(p.RowOf(slot)));
    Once(group, [&] { p.weights[slot] = dot; });
  }
};

// Sets each weight to the dot product of its row and its token, which is the gradient of the
// weights of the two kernels above.
struct DotTokenRows {
  static constexpr std::string_view kName = "dot_token_rows";

  const Tensor &tokens, &rows, &places, &weights;

  Cost cost() const { return OnePassOver(tokens, rows, places, weights); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(rows.dtype(), [&]<typename T>(T) {
      loops.Rows(rows.size(0), rows.size(1), DotTokenRow<T>{{tokens, places, weights, rows}});
    });
  }
};

}  // namespace weft::kernels
