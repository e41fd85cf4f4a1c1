#pragma once

#include <algorithm>
#include <cmath>

#include "weft/kernels/builtin/attention_args.h"
#include "weft/kernels/builtin/attention_mask.h"
#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/cpu/dropout_mask.h"

namespace weft::kernels::attention {

// The scores of this many queries against all the keys they see are held at a time.
inline constexpr int64_t kQueryBlock = 48;
// Up to this many rows of scores a head, keys and values are read where they lie.
inline constexpr int64_t kFewQueries = 8;

// One of several threads' shares of a head's queries. Blocks of them are dealt out back and forth,
// so that the shares of a causal head cost the same.
struct Share {
  int64_t number = 0, count = 1;

  bool Has(int64_t block) const {
    return (block / count % 2 == 0 ? block % count : count - 1 - block % count) == number;
  }
};

// Attention for one (batch, kv_head) on one thread, or for a share of its queries.
class Head {
 public:
  Head(const Cpu& cpu, const AttentionArgs& args, const AttentionTensors& tensors, int64_t number,
       Share share = {})
      : cpu_(cpu),
        share_(share),
        args_(args),
        t_(tensors),
        mask_(args, tensors),
        dropout_(cpu.draws, args.dropout, args.place.key),
        scale_(static_cast<float>(args.scale)),
        queries_(tensors.query.size(1)),
        heads_(tensors.query.size(2)),
        group_(tensors.query.size(3)),
        dim_(tensors.query.size(4)),
        batch_(number / heads_),
        head_(number % heads_),
        keys_(mask_.KeysOfQueries(batch_, 0, queries_)),
        // An odd number of cache lines spreads a column over the cache's sets.
        pitch_((CeilDiv(keys_.size(), int64_t{16}) | 1) * 16) {}

  // The tiles of the packed form add each sum's terms one by one, as `in_order` asks.
  static bool ReadsInPlace(const AttentionArgs& args, const AttentionTensors& t) {
    return t.query.size(1) * t.query.size(3) <= kFewQueries && !args.in_order;
  }

  void Forward(Scratch& scratch) const {
    ReadsInPlace(args_, t_) ? ForwardInPlace(scratch) : ForwardPacked(scratch);
  }

  // `dkey` and `dvalue` get the sums over the share's queries.
  void Backward(const Tensor& dout, const Tensor& dquery, const Tensor& dkey, const Tensor& dvalue,
                Scratch& scratch) const {
    const int64_t rows = std::min(kQueryBlock, queries_), block = rows * dim_;
    const int64_t all = keys_.size() * dim_;
    const auto [key, key_t, value_t, dk, dv, query, grad, result, weights, dscores] =
        scratch.Arrays(all, dim_ * pitch_, dim_ * pitch_, all, all, block, block, block,
                       rows * pitch_, rows * pitch_);
    PackKeys(t_.key, key);
    PackKeysTransposed(t_.key, key_t);
    PackKeysTransposed(t_.value, value_t);
    cpu_.maps.fill(0, dk, all);
    cpu_.maps.fill(0, dv, all);
    ForQueryBlocks(key, [&](int64_t first, int64_t m, int64_t member, KeyRange keys) {
      const int64_t n = keys.size(), skipped = keys.begin - keys_.begin;
      PackQueries(t_.query, first, m, member, query);
      PackQueries(dout, first, m, member, grad);
      PackQueries(t_.out, first, m, member, result);
      cpu_.products.tiled_f32(
          {m, n, dim_, query, dim_, 1, key_t + skipped, pitch_, weights, pitch_});
      cpu_.products.tiled_f32(
          {m, n, dim_, grad, dim_, 1, value_t + skipped, pitch_, dscores, pitch_});
      for (int64_t r = 0; r < m; ++r) {
        const KeyRange visible = Visible(first + r).Within(keys);
        const int64_t at = r * pitch_ + visible.begin - keys.begin;
        float *const weight = weights + at, *const dscore = dscores + at;
        const double mean = cpu_.rows.dot(grad + r * dim_, result + r * dim_, dim_);
        const float shift = t_.log_sum_exp.data<float>()[RowNumber(first + r, member)];
        const float scale = AddBias(first + r, member, weight);
        // If the bias hides every key, all scores are -inf, and any finite shift gives zeros.
        cpu_.rows.sum_exp(weight, scale, shift == -INFINITY ? 0 : shift, weight, visible.size());
        Drop(first + r, member, dscore);
        cpu_.rows.scaled_product(weight, dscore, static_cast<float>(mean), scale_, dscore,
                                 visible.size());
        Drop(first + r, member, weight);
        ZeroHidden(first + r, keys, weights + r * pitch_);
        ZeroHidden(first + r, keys, dscores + r * pitch_);
      }
      float *const dks = dk + skipped * dim_, *const dvs = dv + skipped * dim_;
      cpu_.products.tiled_f32({n, dim_, m, weights, 1, pitch_, grad, dim_, dvs, dim_, dvs, dim_});
      cpu_.products.tiled_f32({n, dim_, m, dscores, 1, pitch_, query, dim_, dks, dim_, dks, dim_});
      SumOverKeys(m, n, dscores, key + skipped * dim_, result);
      for (int64_t r = 0; r < m; ++r) WriteRow(dquery, first + r, member, result + r * dim_);
    });
    float* const zeros = result;
    cpu_.maps.fill(0, zeros, dim_);
    for (int64_t j = 0; j < dkey.size(1); ++j) {
      const int64_t at = (j - keys_.begin) * dim_;
      Floats(dkey).Write(KeyOffset(dkey, j), dim_, keys_.Contains(j) ? dk + at : zeros);
      Floats(dvalue).Write(KeyOffset(dvalue, j), dim_, keys_.Contains(j) ? dv + at : zeros);
    }
  }

 private:
  // This suits decoding. It multiplies each query's group by the visible keys where they lie.
  void ForwardInPlace(Scratch& scratch) const {
    const auto [query, result, scores] =
        scratch.Arrays(group_ * dim_, group_ * dim_, group_ * pitch_);
    for (int64_t i = 0; i < queries_; ++i) {
      const KeyRange keys = Visible(i);
      const int64_t n = keys.size();
      const auto start = [&](const Tensor& x) {
        return x.data<std::byte>() + KeyOffset(x, keys.begin) * SizeOf(x.dtype());
      };
      Floats(t_.query).ReadMatrix(QueryOffset(t_.query, i, 0), group_, dim_, t_.query.strides()[3],
                                  1, query, dim_);
      cpu_.products.streamed_transposed(
          {group_, n, dim_, query, dim_, 1, start(t_.key), t_.key.strides()[1], scores, pitch_},
          t_.key.dtype());
      float factors[kFewQueries];
      for (int64_t member = 0; member < group_; ++member)
        factors[member] = Weigh(i, member, scores + member * pitch_);
      cpu_.products.streamed({group_, dim_, n, scores, pitch_, 1, start(t_.value),
                              t_.value.strides()[1], result, dim_},
                             t_.value.dtype());
      for (int64_t member = 0; member < group_; ++member) {
        WriteOutput(i, member, result + member * dim_, factors[member]);
      }
    }
  }

  void ForwardPacked(Scratch& scratch) const {
    const int64_t rows = std::min(kQueryBlock, queries_);
    const auto [key_t, value, vectors, scores] =
        scratch.Arrays(dim_ * pitch_, keys_.size() * dim_, rows * dim_, rows * pitch_);
    PackKeysTransposed(t_.key, key_t);
    PackKeys(t_.value, value);
    ForQueryBlocks(value, [&](int64_t first, int64_t m, int64_t member, KeyRange keys) {
      const int64_t n = keys.size(), skipped = keys.begin - keys_.begin;
      PackQueries(t_.query, first, m, member, vectors);
      cpu_.products.tiled_f32(
          {m, n, dim_, vectors, dim_, 1, key_t + skipped, pitch_, scores, pitch_});
      float factors[kQueryBlock];
      for (int64_t r = 0; r < m; ++r) {
        float* const row = scores + r * pitch_;
        factors[r] =
            Weigh(first + r, member, row + (Visible(first + r).Within(keys).begin - keys.begin));
        ZeroHidden(first + r, keys, row);
      }
      SumOverKeys(m, n, scores, value + skipped * dim_, vectors);
      for (int64_t r = 0; r < m; ++r)
        WriteOutput(first + r, member, vectors + r * dim_, factors[r]);
    });
  }

  // Calls body(first, m, member, keys) for m queries of one member of the group, which see `keys`
  // between them. Hidden keys get a weight of 0, which would not hide a NaN or an infinity in the
  // `packed` vectors that the weights multiply; if there is one, queries go one at a time.
  template <typename Body>
  void ForQueryBlocks(const float* packed, const Body& body) const {
    const int64_t step =
        std::isfinite(cpu_.rows.sum(packed, keys_.size() * dim_)) ? kQueryBlock : 1;
    for (int64_t first = 0; first < queries_; first += step) {
      if (!share_.Has(first / kQueryBlock)) continue;
      const int64_t m = std::min(step, queries_ - first);
      const KeyRange keys = mask_.KeysOfQueries(batch_, first, m).Within(keys_);
      for (int64_t member = 0; member < group_; ++member) {
        body(first, m, member, keys);
      }
    }
  }

  // Multiplies m rows of weights by the packed vectors of n keys, a stretch that fits in L1 at a
  // time.
  void SumOverKeys(int64_t m, int64_t n, const float* weights, const float* vectors,
                   float* sums) const {
    const int64_t stretch = std::max<int64_t>(6144 / dim_, 16);
    for (int64_t first = 0; first == 0 || first < n; first += stretch) {
      cpu_.products.tiled_f32({m, dim_, std::min(stretch, n - first), weights + first, pitch_, 1,
                               vectors + first * dim_, dim_, sums, dim_, first > 0 ? sums : nullptr,
                               dim_});
    }
  }

  void WriteOutput(int64_t query, int64_t member, float* sums, float factor) const {
    cpu_.rows.shift_scale(sums, 0, factor, sums, dim_);
    WriteRow(t_.out, query, member, sums);
  }

  // Turns a row's visible scores into weights, and records its log-sum-exp. It returns the factor
  // that makes the weights add up to 1, which costs less to apply to their sum of values.
  float Weigh(int64_t query, int64_t member, float* scores) const {
    const int64_t n = Visible(query).size();
    float& log_sum_exp = t_.log_sum_exp.data<float>()[RowNumber(query, member)];
    log_sum_exp = -INFINITY;
    if (n == 0) return 0;
    const float scale = AddBias(query, member, scores);
    const float largest = scale * (scale < 0 ? cpu_.rows.min : cpu_.rows.max)(scores, n);
    if (largest == -INFINITY) {
      cpu_.maps.fill(0, scores, n);
      return 0;
    }
    const double sum = cpu_.rows.sum_exp(scores, scale, largest, scores, n);
    log_sum_exp = largest + std::log(static_cast<float>(sum));
    Drop(query, member, scores);
    return static_cast<float>(1 / sum);
  }

  // If there is a bias, this turns a row's visible dot products into scores. It returns the scale
  // that the row still needs.
  float AddBias(int64_t query, int64_t member, float* row) const {
    if (!t_.bias.defined()) return scale_;
    const KeyRange keys = Visible(query);
    const float* bias = t_.bias.data<float>() + QueryOffset(t_.bias, query, member) + keys.begin;
    cpu_.rows.add_scaled(bias, row, scale_, row, keys.size());
    return 1;
  }

  // Applies dropout to a row that has one number for each key that the query sees.
  void Drop(int64_t query, int64_t member, float* row) const {
    if (args_.dropout == 0) return;
    const KeyRange keys = Visible(query);
    dropout_.Apply(args_.place.first + Offset(args_.place.strides, query, member) + keys.begin, row,
                   row, keys.size());
  }

  KeyRange Visible(int64_t query) const { return mask_.VisibleKeys(batch_, query); }

  // Zeroes the numbers of the keys that `query` does not see, in a row that has one for each of
  // `keys`.
  void ZeroHidden(int64_t query, KeyRange keys, float* row) const {
    const KeyRange visible = Visible(query).Within(keys);
    if (visible.begin > keys.begin) cpu_.maps.fill(0, row, visible.begin - keys.begin);
    cpu_.maps.fill(0, row + (visible.end - keys.begin), keys.end - visible.end);
  }

  int64_t Offset(const Dims& strides, int64_t query, int64_t member) const {
    return batch_ * strides[0] + query * strides[1] + head_ * strides[2] + member * strides[3];
  }
  int64_t QueryOffset(const Tensor& x, int64_t query, int64_t member) const {
    return Offset(x.strides(), query, member);
  }
  int64_t KeyOffset(const Tensor& x, int64_t key) const { return Offset(x.strides(), key, 0); }
  int64_t RowNumber(int64_t query, int64_t member) const {
    return QueryOffset(t_.log_sum_exp, query, member);
  }

  FloatArray Floats(const Tensor& x) const { return cpu_.Floats(x); }
  void PackKeys(const Tensor& x, float* to) const {
    Floats(x).ReadMatrix(KeyOffset(x, keys_.begin), keys_.size(), dim_, x.strides()[1], 1, to,
                         dim_);
  }
  void PackKeysTransposed(const Tensor& x, float* to) const {
    Floats(x).ReadMatrix(KeyOffset(x, keys_.begin), dim_, keys_.size(), 1, x.strides()[1], to,
                         pitch_);
  }
  void PackQueries(const Tensor& x, int64_t first, int64_t m, int64_t member, float* to) const {
    Floats(x).ReadMatrix(QueryOffset(x, first, member), m, dim_, x.strides()[1], 1, to, dim_);
  }
  void WriteRow(const Tensor& x, int64_t query, int64_t member, const float* values) const {
    Floats(x).Write(QueryOffset(x, query, member), dim_, values);
  }

  const Cpu& cpu_;
  Share share_;
  const AttentionArgs& args_;
  const AttentionTensors& t_;
  AttentionMask mask_;
  DropoutMask dropout_;
  float scale_;
  int64_t queries_, heads_, group_, dim_, batch_, head_;
  KeyRange keys_;  // The keys that any query sees. Packed arrays start at the first of them.
  int64_t pitch_;  // The distance between rows that have one number for each of those keys.
};

}  // namespace weft::kernels::attention
