#include "weft/kernels/builtin/attention.h"

#include <cmath>

#include "philox_oracle.h"
#include "rig.h"
#include "weft/kernels/builtin/attention_bias_grad.h"
#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/builtin/attention_spans.h"

namespace weft::testing {
namespace {

struct Case {
  int64_t batch, queries, keys, heads, group, dim;
  bool causal = true;
  int64_t first_query = 0;
  double dropout = 0;
  int64_t window = 0;
  Values positions, lengths, documents;  // Each is empty, or has all rows of the batch.
  Shape bias;                            // Its shape before it is broadcast, if there is one.

  bool Sees(int64_t row, int64_t query, int64_t key) const {
    const auto position =
        positions.empty() ? first_query + query : std::llround(positions[row * queries + query]);
    const int64_t distance = position - key;
    if ((causal && distance < 0) || (window > 0 && std::abs(distance) >= window)) return false;
    if (!lengths.empty() && static_cast<double>(key) >= lengths[row]) return false;
    if (documents.empty()) return true;
    if (position < 0 || position >= keys) return false;
    for (int64_t j = std::min<int64_t>(key, position); j < std::max<int64_t>(key, position); ++j) {
      if (documents[row * keys + j] != documents[row * keys + j + 1]) return false;
    }
    return true;
  }
  bool AnySees(int64_t row, int64_t key) const {
    for (int64_t query = 0; query < queries; ++query) {
      if (Sees(row, query, key)) return true;
    }
    return false;
  }
  bool has_spans() const { return !positions.empty() || !lengths.empty() || !documents.empty(); }
};

// The whole matrix of probabilities, one row at a time.
struct Answers {
  Answers(const Case& c, const kernels::AttentionArgs& args, const Values& q, const Values& k,
          const Values& v, const Values& dout, const Values& saved_out, const Values& bias)
      : out(q.size()), dq(q.size()), dk(k.size()), dv(k.size()), dbias(bias.size()) {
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
      const auto bias_index = [&](int64_t j) {
        const int64_t at[] = {batch, query, head, row % c.group, j};
        int64_t index = 0;
        for (int d = 0; d < 5; ++d) index = index * c.bias[d] + at[d] % c.bias[d];
        return index;
      };
      const Values weights = Tabulate(c.keys, [&](int64_t j) {
        if (!c.Sees(batch, query, j)) return 0.0;
        return std::exp(args.scale * dot(q, k, start(j)) +
                        (bias.empty() ? 0 : bias[bias_index(j)]));
      });
      double total = 0;
      for (const double weight : weights) total += weight;
      log_sum_exp.push_back(std::log(total));
      const double mean = dot(dout, saved_out, own);
      for (int64_t j = 0; j < c.keys; ++j) {
        if (weights[j] == 0) continue;
        const double p = weights[j] / total;
        const double kept = DropoutFactor(c.dropout, args.place.key, 5 + row * c.keys + j);
        const int64_t at = start(j);
        const double dscore = p * (kept * dot(dout, v, at) - mean) * args.scale;
        if (!bias.empty()) dbias[bias_index(j)] += dscore / args.scale;
        for (int64_t d = 0; d < c.dim; ++d) {
          out[own + d] += p * kept * v[at + d];
          dv[at + d] += p * kept * dout[own + d];
          dq[own + d] += dscore * k[at + d];
          dk[at + d] += dscore * q[own + d];
        }
      }
    }
  }

  Values out, log_sum_exp, dq, dk, dv, dbias;
};

// A view with gaps between heads. If it is not for cuDNN, it is misaligned, and its keys that no
// query sees are NaN, as in an unfilled cache.
Input Cache(Rig& rig, const Case& c, DType dtype, bool for_library) {
  const Shape shape = {c.batch, c.keys, c.heads, c.dim + (for_library ? 8 : 2)};
  Values values = rig.Random(shape, dtype, -1, 1).values;
  for (int64_t i = 0; !for_library && i < shape.product(); ++i) {
    const int64_t key = i / shape[3] / c.heads;
    if (!c.AnySees(key / c.keys, key % c.keys)) values[i] = kNan;
  }
  return rig.View(rig.Make(shape, dtype, values).Narrow(3, for_library ? 8 : 1, c.dim));
}

Tensor Spans(Rig& rig, const Case& c) {
  if (!c.has_spans()) return {};
  const auto make = [&](const Values& values, const Shape& shape) -> Tensor {
    return values.empty() ? Tensor() : rig.Make(shape, DType::kI64, values);
  };
  Tensor spans = rig.Out({c.batch, c.queries, 3}, DType::kI64);
  rig.Run(kernels::AttentionSpans{make(c.positions, {c.batch, c.queries}),
                                  make(c.lengths, {c.batch}), make(c.documents, {c.batch, c.keys}),
                                  c.first_query, c.keys, spans});
  return spans;
}

// It hides some keys, and all those of its second row.
Input Bias(Rig& rig, const Case& c, DType dtype) {
  if (c.bias.empty()) return {};
  Values values = rig.Random(c.bias, dtype).values;
  for (int64_t i = 0; i < c.bias.product(); ++i) {
    if (i % 5 == 3 || i / c.keys == 1) values[i] = -kInf;
  }
  return rig.Make(c.bias, dtype, values);
}

void CheckOneWay(Rig& rig, const Case& c, DType dtype, bool for_library, bool in_order) {
  CAPTURE(in_order);
  const Shape rows = {c.batch, c.queries, c.heads, c.group};
  const Shape shape = rows.Then({c.dim});
  CAPTURE(shape, c.keys, c.causal, c.first_query, c.dropout, c.window, c.positions, c.lengths,
          c.documents, c.bias);
  kernels::AttentionArgs args = {.scale = 1 / std::sqrt(c.dim),
                                 .causal = c.causal,
                                 .first_query = c.first_query,
                                 .window = c.window,
                                 .dropout = c.dropout,
                                 .place = {99, 5, ContiguousStrides(rows.Then({c.keys}))},
                                 .only_lengths = c.positions.empty() && c.documents.empty()};
  args.in_order = in_order;
  const Input q =
      for_library
          ? rig.Random(shape, dtype)
          : rig.View(
                rig.Random({c.batch, c.heads, c.queries, c.group, c.dim}, dtype).Transpose(1, 2));
  const Input bias = Bias(rig, c, Widened(dtype));
  const Input k = Cache(rig, c, dtype, for_library);
  const Input v = Cache(rig, c, dtype, for_library);
  const Input dout = rig.Random(shape, dtype, -1, 1);
  const kernels::AttentionTensors tensors = {
      q,
      k,
      v,
      rig.Out(shape, dtype),
      rig.Out(rows, Widened(dtype)),
      Spans(rig, c),
      bias.defined() ? bias.Expand(rows.Then({c.keys})) : Tensor()};
  const Tensor dq = rig.Out(shape, dtype);
  const Tensor dk = rig.Out(k.shape(), dtype);
  const Tensor dv = rig.Out(k.shape(), dtype);
  rig.Run(kernels::Attention{args, tensors});
  rig.Run(kernels::AttentionGrad{args, tensors, dout, dq, dk, dv});

  const Answers answers(c, args, q.values, k.values, v.values, dout.values, rig.Read(tensors.out),
                        bias.values);
  // cuDNN rounds the probabilities to the dtype, so its terms are that much less exact than in f32.
  const double terms = !for_library ? 1 : dtype == DType::kBF16 ? 0x1p12 : 0x1p9;
  rig.Expect(tensors.out, answers.out, terms);
  rig.Expect(tensors.log_sum_exp, answers.log_sum_exp, 2);
  rig.Expect(dq, answers.dq, 2 * terms);
  rig.Expect(dk, answers.dk, 4 * terms);
  rig.Expect(dv, answers.dv, 4 * terms);
  if (bias.defined()) {
    const Tensor dbias = rig.Out(c.bias, bias.dtype());
    rig.Run(kernels::AttentionBiasGrad{args, tensors, dout, dbias});
    rig.Expect(dbias, answers.dbias, 8);
  }

  if (c.has_spans()) return;
  int64_t pairs = 0;
  for (int64_t i = 0; i < c.queries * c.keys; ++i)
    pairs += c.Sees(0, i / c.keys, i % c.keys) ? 1 : 0;
  CHECK(kernels::Attention{args, tensors}.cost().flops ==
        4 * pairs * c.batch * c.heads * c.group * c.dim);
}

// The emulator runs a block of threads for each query of the form that adds keys in order, so only
// the smaller cases take that form too.
void Check(Rig& rig, const Case& c, DType dtype, bool for_library = false) {
  CheckOneWay(rig, c, dtype, for_library, /*in_order=*/false);
  if (for_library || c.batch * c.queries * c.heads * c.group > 200) return;
  CheckOneWay(rig, c, dtype, for_library, /*in_order=*/true);
}

// Every kind of mask, on 72 queries with heads of 8.
std::vector<Case> MaskedCases(bool causal) {
  const auto with = [&](int64_t batch, int64_t keys, const std::function<void(Case&)>& change) {
    Case c = {batch, 72, keys, 2, 2, 8, causal};
    change(c);
    return c;
  };
  // The id 0 comes back, as padding's does, and one document has a single token.
  const Values documents = Tabulate(72, [](int64_t i) {
    return i < 20 ? 0 : i < 21 ? 7 : i < 60 ? 3 : 0;
  });
  // A rank of a split sequence takes tokens from both ends of the row.
  const Values ends = Tabulate(72, [](int64_t i) { return i < 36 ? i : i + 72; });
  return {
      with(2, 72, [](Case&) {}),
      with(1, 100, [](Case& c) { c.first_query = 20; }),
      with(2, 72, [](Case& c) { c.window = 9; }),
      with(3, 72, [](Case& c) { c.lengths = {40, 0, 99}; }),
      with(2, 72, [](Case& c) { c.lengths = {72, 11}, c.window = 5; }),
      with(1, 72, [&](Case& c) { c.documents = documents; }),
      with(1, 72, [&](Case& c) { c.documents = documents, c.lengths = {50}, c.window = 7; }),
      with(1, 144, [&](Case& c) { c.positions = ends; }),
      with(2, 72, [](Case& c) { c.bias = {1, 72, 2, 2, 72}; }),
      with(2, 72, [](Case& c) { c.bias = {2, 1, 1, 1, 72}, c.lengths = {30, 72}; }),
  };
}

TEST_CASE("lengths, documents, windows, positions and biases hide the keys that they should") {
  Rig rig = Rig::Each();
  for (const bool causal : {true, false}) {
    for (Case c : MaskedCases(causal)) {
      c.heads = 1;
      if (!c.bias.empty()) c.bias[2] = 1;
      Check(rig, c, DType::kF32);
    }
    // Positions may come in any order, and lie outside the keys.
    Check(rig,
          {1,
           9,
           12,
           1,
           2,
           3,
           causal,
           0,
           0.25,
           4,
           {11, -3, 0, 40, 5, 5, 2, 12, 7},
           {},
           {},
           {1, 9, 1, 1, 12}},
          DType::kF64);
  }
}

TEST_CASE("every kind of mask runs in cuDNN") {
  Rig rig = Rig::Each();
  for (const bool causal : {true, false}) {
    for (const Case& c : MaskedCases(causal)) {
      const int64_t before = rig.emulated() != nullptr ? rig.emulated()->attention_calls() : 0;
      Check(rig, c, causal ? DType::kBF16 : DType::kF16, /*for_library=*/true);
      CAPTURE(causal, c.window, c.lengths, c.documents, c.positions, c.bias);
      if (rig.emulated() != nullptr) CHECK(rig.emulated()->attention_calls() >= before + 2);
    }
  }
}

TEST_CASE("prompts with much padding in front run in cuDNN") {
  Rig rig = Rig::Each();
  Case c = {2, 40, 64, 1, 2, 8};
  c.positions = Tabulate(80, [](int64_t i) { return i < 40 ? i + 9 : i < 70 ? -1 : i - 70; });
  Check(rig, c, DType::kBF16, /*for_library=*/true);
  if (rig.emulated() != nullptr) CHECK(rig.emulated()->attention_calls() >= 2);
}

TEST_CASE("decoding merges the parts of its keys, for each row's own position") {
  Rig rig = Rig::Each();
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    Check(rig, {3, 1, 300, 1, 4, 8, true, 0, 0, 0, {299, 130, -1}}, dtype);
  }
  Check(rig, {1, 1, 200, 1, 12, 8, true, 0, 0.25, 150, {180}}, DType::kF32);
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
