// cuDNN's fused attention as its documentation describes it, with the traps that are known: it
// needs aligned addresses, leaves padding unwritten, gives NaN where a query sees no key, and
// rounds its probabilities to 16 bits.

#include <absl/log/absl_check.h>

#include <cmath>
#include <vector>

#include "weft/tests/kernels/conformance/emulated_gpu.h"

namespace weft::testing {
namespace {

using kernels::FusedAttention;
using Strides = kernels::FusedAttentionShape::Strides;

void CheckRules(const FusedAttention& call) {
  const kernels::FusedAttentionShape& s = call.shape;
  for (const void* address : std::initializer_list<const void*>{
           call.query, call.key, call.value, call.bias, call.out, call.statistics, call.dout,
           call.dquery, call.dkey, call.dvalue, call.query_lengths, call.key_lengths,
           call.offsets}) {
    ABSL_CHECK(reinterpret_cast<uintptr_t>(address) % 16 == 0);
  }
  for (const Strides& strides : {s.query, s.key, s.value, s.out, s.key_grad}) {
    for (const int64_t stride : strides) ABSL_CHECK(stride > 0 && stride % 8 == 0);
  }
  ABSL_CHECK(s.dim % 8 == 0 && s.dim <= 256 && s.queries > 1);
  ABSL_CHECK(!s.has_bias || !(s.ragged || s.band.bottom_right));
  if (!s.ragged) return;
  ABSL_CHECK(s.batch == 1 && call.offsets->query[0] == 0);
  ABSL_CHECK(call.offsets->query[1] == call.query_lengths[0] * s.query[2]);
  ABSL_CHECK(call.offsets->key[1] == call.key_lengths[0] * s.key[2]);
}

// One row of the batch and one head of keys.
template <typename T>
class EmulatedHead {
 public:
  EmulatedHead(const FusedAttention& call, int64_t row, int64_t kv_head)
      : call_(call),
        s_(call.shape),
        row_(row),
        kv_head_(kv_head),
        queries_(call.query_lengths[row]),
        keys_(call.key_lengths[row]),
        dkey_(keys_ * s_.dim),
        dvalue_(keys_ * s_.dim) {
    ABSL_CHECK(queries_ >= 0 && queries_ <= s_.queries && keys_ > 0 && keys_ <= s_.keys);
  }

  void Run() {
    for (int64_t head = kv_head_ * s_.group; head < (kv_head_ + 1) * s_.group; ++head) {
      for (int64_t i = 0; i < queries_; ++i) s_.backward ? Backward(head, i) : Forward(head, i);
    }
    for (int64_t j = 0; s_.backward && j < keys_; ++j) {
      Write(&dkey_[j * s_.dim], At(call_.dkey, s_.key_grad, kv_head_, j));
      Write(&dvalue_[j * s_.dim], At(call_.dvalue, s_.key_grad, kv_head_, j));
    }
  }

 private:
  template <typename U = T>
  U* At(const void* data, const Strides& strides, int64_t head, int64_t token) const {
    return static_cast<U*>(const_cast<void*>(data)) + row_ * strides[0] + head * strides[1] +
           token * strides[2];
  }
  const T* Key(int64_t j) const { return At(call_.key, s_.key, kv_head_, j); }
  const T* Value(int64_t j) const { return At(call_.value, s_.value, kv_head_, j); }
  static double Rounded(double x) { return kernels::Convert<T>(x); }
  double Dot(const T* a, const T* b) const {
    double sum = 0;
    for (int64_t d = 0; d < s_.dim; ++d) sum += double{a[d]} * double{b[d]};
    return sum;
  }
  void AddScaled(double factor, const T* x, double* sum) const {
    for (int64_t d = 0; d < s_.dim; ++d) sum[d] += factor * double{x[d]};
  }
  void Write(const double* from, T* to) const {
    for (int64_t d = 0; d < s_.dim; ++d) to[d] = kernels::Convert<T>(from[d]);
  }

  // Returns the keys in the query's band, each with its score.
  std::vector<std::pair<int64_t, double>> Scores(int64_t head, int64_t i) const {
    const int64_t own = s_.band.bottom_right ? i + keys_ - queries_ : i;
    std::vector<std::pair<int64_t, double>> scores;
    for (int64_t j = 0; j < keys_; ++j) {
      if (s_.band.behind >= 0 && j <= own - s_.band.behind) continue;
      if (s_.band.ahead >= 0 && j > own + s_.band.ahead) continue;
      const double bias = s_.has_bias ? At<float>(call_.bias, s_.bias, head, i)[j] : 0;
      scores.emplace_back(j, s_.scale * Dot(At(call_.query, s_.query, head, i), Key(j)) + bias);
    }
    ABSL_CHECK(!scores.empty()) << "query " << i << " has no key in its band";
    return scores;
  }

  void Forward(int64_t head, int64_t i) const {
    const auto scores = Scores(head, i);
    double largest = -INFINITY, total = 0;
    for (const auto& [j, score] : scores) largest = std::max(largest, score);
    for (const auto& [j, score] : scores) total += std::exp(score - largest);
    std::vector<double> out(s_.dim);
    for (const auto& [j, score] : scores) {
      AddScaled(Rounded(std::exp(score - largest)) / total, Value(j), out.data());
    }
    Write(out.data(), At(call_.out, s_.out, head, i));
    *At<float>(call_.statistics, s_.statistics(), head, i) =
        static_cast<float>(largest + std::log(total));
  }

  void Backward(int64_t head, int64_t i) {
    const T* const dout = At(call_.dout, s_.out, head, i);
    const double shift = *At<float>(call_.statistics, s_.statistics(), head, i);
    const double mean = Dot(dout, At(call_.out, s_.out, head, i));
    std::vector<double> dquery(s_.dim);
    for (const auto& [j, score] : Scores(head, i)) {
      const double probability = std::exp(score - shift);
      const double dscore = Rounded(probability * (Dot(dout, Value(j)) - mean) * s_.scale);
      AddScaled(dscore, Key(j), dquery.data());
      AddScaled(dscore, At(call_.query, s_.query, head, i), &dkey_[j * s_.dim]);
      AddScaled(Rounded(probability), dout, &dvalue_[j * s_.dim]);
    }
    Write(dquery.data(), At(call_.dquery, s_.out, head, i));
  }

  const FusedAttention& call_;
  const kernels::FusedAttentionShape& s_;
  int64_t row_, kv_head_, queries_, keys_;
  std::vector<double> dkey_, dvalue_;
};

}  // namespace

void EmulateAttention(const FusedAttention& call) {
  CheckRules(call);
  for (int64_t row = 0; row < call.shape.batch; ++row) {
    for (int64_t head = 0; head < call.shape.kv_heads; ++head) {
      call.shape.dtype == DType::kF16 ? EmulatedHead<Float16>(call, row, head).Run()
                                      : EmulatedHead<BFloat16>(call, row, head).Run();
    }
  }
}

}  // namespace weft::testing
