#include "weft/kernels/builtin/attention.h"

#include <cmath>

#include "philox_oracle.h"
#include "rig.h"
#include "weft/kernels/builtin/attention_grad.h"

namespace weft::testing {
namespace {

struct Case {
  int64_t batch, queries, keys, heads, group, dim;
  bool causal = true;
  int64_t first_query = 0;
  double dropout = 0;
  int64_t window = 0;

  bool Sees(int64_t query, int64_t key) const {
    const int64_t distance = first_query + query - key;
    return (!causal || distance >= 0) && (window == 0 || distance < window);
  }
  bool AnySees(int64_t key) const {
    for (int64_t query = 0; query < queries; ++query) {
      if (Sees(query, key)) return true;
    }
    return false;
  }
};

// The whole matrix of probabilities, one row at a time.
struct Answers {
  Answers(const Case& c, const kernels::AttentionArgs& args, const Values& q, const Values& k,
          const Values& v, const Values& dout, const Values& saved_out)
      : out(q.size()), dq(q.size()), dk(k.size()), dv(k.size()) {
    for (int64_t row = 0; row < c.batch * c.queries * c.heads * c.group; ++row) {
      const int64_t head = row / c.group % c.heads;
      const int64_t query = row / c.group / c.heads % c.queries;
      const int64_t batch = row / c.group / c.heads / c.queries;
      const int64_t own = row * c.dim;
      const auto start = [&](int64_t j) { return ((batch * c.keys + j) * c.heads + head) * c.dim; };
      const auto dot = [&](const Values& a, const Values& b, int64_t b_start) {
        double sum = 0;
        for (int64_t d = 0; d < c.dim; ++d) sum += a[own + d] * b[b_start + d];
        return sum;
      };
      const Values weights = Tabulate(c.keys, [&](int64_t j) {
        return c.Sees(query, j) ? std::exp(args.scale * dot(q, k, start(j))) : 0;
      });
      double total = 0;
      for (const double weight : weights) total += weight;
      log_sum_exp.push_back(std::log(total));
      const double mean = dot(dout, saved_out, own);
      for (int64_t j = 0; j < c.keys; ++j) {
        if (!c.Sees(query, j)) continue;
        const double p = weights[j] / total;
        const double kept = DropoutFactor(c.dropout, args.place.key, 5 + row * c.keys + j);
        const int64_t at = start(j);
        const double dscore = p * (kept * dot(dout, v, at) - mean) * args.scale;
        for (int64_t d = 0; d < c.dim; ++d) {
          out[own + d] += p * kept * v[at + d];
          dv[at + d] += p * kept * dout[own + d];
          dq[own + d] += dscore * k[at + d];
          dk[at + d] += dscore * q[own + d];
        }
      }
    }
  }

  Values out, log_sum_exp, dq, dk, dv;
};

// A view with gaps between heads, whose keys that no query sees are NaN, as in an unfilled cache.
Input Cache(Rig& rig, const Case& c, DType dtype) {
  const Shape shape = {c.batch, c.keys, c.heads, c.dim + 2};
  Values values = rig.Random(shape, dtype, -1, 1).values;
  for (int64_t i = 0; i < shape.product(); ++i) {
    if (!c.AnySees(i / shape[3] / c.heads % c.keys)) values[i] = kNan;
  }
  return rig.View(rig.Make(shape, dtype, values).Narrow(3, 1, c.dim));
}

void Check(Rig& rig, const Case& c, DType dtype) {
  const Shape rows = {c.batch, c.queries, c.heads, c.group};
  const Shape shape = rows.Then({c.dim});
  CAPTURE(shape, c.keys, c.causal, c.first_query, c.dropout, c.window);
  const kernels::AttentionArgs args = {.scale = 1 / std::sqrt(c.dim),
                                       .causal = c.causal,
                                       .first_query = c.first_query,
                                       .window = c.window,
                                       .dropout = c.dropout,
                                       .place = {99, 5, ContiguousStrides(rows.Then({c.keys}))}};
  const Input q =
      rig.View(rig.Random({c.batch, c.heads, c.queries, c.group, c.dim}, dtype).Transpose(1, 2));
  const Input k = Cache(rig, c, dtype);
  const Input v = Cache(rig, c, dtype);
  const Input dout = rig.Random(shape, dtype, -1, 1);
  const kernels::AttentionTensors tensors = {q, k, v, rig.Out(shape, dtype),
                                             rig.Out(rows, Widened(dtype))};
  const Tensor dq = rig.Out(shape, dtype);
  const Tensor dk = rig.Out(k.shape(), dtype);
  const Tensor dv = rig.Out(k.shape(), dtype);
  rig.Run(kernels::Attention{args, tensors});
  rig.Run(kernels::AttentionGrad{args, tensors, dout, dq, dk, dv});

  const Answers answers(c, args, q.values, k.values, v.values, dout.values, rig.Read(tensors.out));
  rig.Expect(tensors.out, answers.out, 1);
  rig.Expect(tensors.log_sum_exp, answers.log_sum_exp, 2);
  rig.Expect(dq, answers.dq, 2);
  rig.Expect(dk, answers.dk, 4);
  rig.Expect(dv, answers.dv, 4);

  int64_t pairs = 0;
  for (int64_t i = 0; i < c.queries * c.keys; ++i) pairs += c.Sees(i / c.keys, i % c.keys) ? 1 : 0;
  CHECK(kernels::Attention{args, tensors}.cost().flops ==
        4 * pairs * c.batch * c.heads * c.group * c.dim);
}

TEST_CASE("a window hides the keys that lie too far back") {
  Rig rig = Rig::Each();
  // They cover decoding, several tiles and blocks of queries, dropout, and queries that see no key.
  for (const Case& c : std::vector<Case>{{2, 1, 90, 2, 2, 8, true, 80, 0, 7},
                                         {1, 110, 150, 1, 2, 4, true, 30, 0, 9},
                                         {1, 60, 70, 2, 1, 4, false, 10, 0.25, 20},
                                         {1, 20, 10, 1, 1, 4, true, 5, 0, 3}}) {
    Check(rig, c, DType::kF32);
  }
}

TEST_CASE("attention and its gradient agree with the whole matrix of scores") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) Check(rig, {2, 5, 7, 2, 3, 5, true, 1, 0.25}, dtype);
  const Case cases[] = {
      {1, 1, 1, 1, 1, 1},
      {1, 37, 71, 1, 2, 3, true, 33, 0.1},  // Several tiles each way.
      {1, 3, 67, 1, 3, 16, false},
      {1, 1, 150, 2, 1, 8, true, 140},  // Decoding.
      {1, 6, 4, 1, 1, 4, true, -2},     // The first queries see nothing.
      {1, 9, 19, 1, 1, 400, true, 9},   // Tiles shrink to fit.
      {1, 2, 3, 1, 1, 4, true, 0, 1.0},
      {1, 2, 0, 1, 1, 4},
      {1, 0, 3, 1, 1, 4},
      {2, 3, 3, 0, 2, 4},
  };
  for (const Case& c : cases) Check(rig, c, DType::kF32);
}

TEST_CASE("a later key does not reach an earlier query, even as NaN") {
  Rig rig = Rig::Each();
  const Input cache = rig.Make({1, 3, 1, 1}, DType::kF32, {100, -100, kNan});
  const kernels::AttentionTensors tensors = {rig.Make({1, 3, 1, 1, 1}, DType::kF32, {5, -5, 1}),
                                             cache, cache, rig.Out({1, 3, 1, 1, 1}, DType::kF32),
                                             rig.Out({1, 3, 1, 1}, DType::kF32)};
  rig.Run(kernels::Attention{{}, tensors});
  rig.Expect(tensors.out, {100, -100, kNan});
  rig.Expect(tensors.log_sum_exp, {500, 500, kNan});
}

TEST_CASE("a NaN value shows even if its key is dropped or has no weight") {
  Rig rig = Rig::Each();
  const kernels::AttentionTensors tensors = {
      rig.Make({1, 1, 1, 1, 1}, DType::kF32, {5}), rig.Make({1, 2, 1, 1}, DType::kF32, {100, -100}),
      rig.Make({1, 2, 1, 1}, DType::kF32, {1, kNan}), rig.Out({1, 1, 1, 1, 1}, DType::kF32),
      rig.Out({1, 1, 1, 1}, DType::kF32)};
  for (const double dropout : {0.0, 1.0}) {
    CAPTURE(dropout);
    rig.Run(kernels::Attention{
        {.causal = false, .dropout = dropout, .place = {99, 0, {2, 2, 2, 2, 1}}}, tensors});
    rig.Expect(tensors.out, {kNan});
  }
}

}  // namespace
}  // namespace weft::testing
