#include "weft/kernels/builtin/attention.h"

#include <algorithm>
#include <cmath>

#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/attention_masks.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/kernels/builtin/attention_bias_grad.h"
#include "weft/kernels/builtin/attention_grad.h"
#include "weft/kernels/builtin/attention_pieces.h"

namespace weft {
namespace {

// The settings that are no part of a plan's key.
struct Settings {
  kernels::AttentionArgs args;
  internal::RandomDraw draw;

  // Returns the kernel's arguments for this rank's shards.
  kernels::AttentionArgs ArgsFor(const Shards& s) const {
    const Dims& offset = s.in_box(0).offset;
    kernels::AttentionArgs own = args;
    own.first_query += offset[1];
    if (args.dropout > 0) {
      own.place = draw.PlaceAt(s.in_spec(0).shape().With(4, s.in(1).size(1)), offset);
    }
    return own;
  }
};

Tensor WithDenseRows(const Tensor& tensor) {
  return tensor.strides().back() == 1 ? tensor : tensor.Clone();
}

// cuDNN takes a part of a row only if each token's heads lie together. Beside the work on many
// queries, a copy costs little.
Tensor WithTokensOutermost(const Tensor& x) {
  for (int dim = 2; dim < x.ndim() - 1; ++dim) {
    if (x.size(dim) > 1 && x.strides()[dim] > x.strides()[1]) return x.Contiguous();
  }
  return x;
}

// Says which masks an op has. Its inputs begin with the query, the key, the value and then those.
struct MaskInputs {
  bool spans, bias;

  int bias_input() const { return spans ? 4 : 3; }
  int end() const { return bias_input() + (bias ? 1 : 0); }

  // A dim of a mask that is broadcast has no factor.
  std::vector<std::string> Factors(Specs in) const {
    std::vector<std::string> inputs = {"bskgd", "btkd", "btkd"};
    if (spans) inputs.emplace_back(in[3].shape()[0] == in[0].shape()[0] ? "bs_" : "_s_");
    if (bias) {
      std::string& factors = inputs.emplace_back("bskg_");
      for (int dim = 0; dim < 4; ++dim) {
        if (in[bias_input()].shape()[dim] != in[0].shape()[dim]) factors[dim] = '_';
      }
    }
    return inputs;
  }

  // The gradient's ops go on with the output, the log-sum-exp and the output's gradient.
  Rule GradRule(Specs in, std::vector<std::string> outputs, std::string_view summed) const {
    std::vector<std::string> inputs = Factors(in);
    inputs.insert(inputs.end(), {"bskgd", "bskg", "bskgd"});
    return Rule(std::move(inputs), std::move(outputs))
        .Whole("td")
        .Reduces(summed)
        .Linear({end() + 2});
  }

  kernels::AttentionTensors Tensors(const Shards& s, const Tensor& out,
                                    const Tensor& log_sum_exp) const {
    kernels::AttentionTensors t = {WithDenseRows(s.in(0)), WithDenseRows(s.in(1)),
                                   WithDenseRows(s.in(2)), out.Contiguous(),
                                   log_sum_exp.Contiguous()};
    if (SizeOf(t.query.dtype()) == 2 && !kernels::attention::HasFewQueries(t)) {
      for (Tensor* x : {&t.query, &t.key, &t.value}) *x = WithTokensOutermost(*x);
    }
    if (spans) t.spans = s.in(3).Expand({out.size(0), out.size(1), 3}).Contiguous();
    if (bias) {
      const Tensor& given = s.in(bias_input());
      const int64_t keys = t.key.size(1);
      t.bias = WithDenseRows(given.Expand(given.shape().With(4, keys)))
                   .Expand(out.shape().With(4, keys));
    }
    return t;
  }

  friend bool operator==(MaskInputs, MaskInputs) = default;
  template <typename H>
  friend H AbslHashValue(H state, MaskInputs masks) {
    return H::combine(std::move(state), masks.spans, masks.bias);
  }
};

struct AttentionGradOp {
  static constexpr std::string_view kName = "attention_backward";
  MaskInputs masks;
  Runtime<Settings> settings;

  Rule MakeRule(Specs in) const { return masks.GradRule(in, {"bskgd", "btkd", "btkd"}, "sg"); }

  void Run(const Shards& s) const {
    const int out = masks.end();
    s.device().Run(
        kernels::AttentionGrad{settings->ArgsFor(s), masks.Tensors(s, s.in(out), s.in(out + 1)),
                               s.in(out + 2).Contiguous(), s.out(0), s.out(1), s.out(2)});
  }
};

struct AttentionBiasGradOp {
  static constexpr std::string_view kName = "attention_mask_backward";
  MaskInputs masks;
  Runtime<Settings> settings;

  Rule MakeRule(Specs in) const {
    const Spec& bias = in[masks.bias_input()];
    return masks.GradRule(in, {masks.Factors(in).back()}, "bskg")
        .OutputShape(bias.shape())
        .OutputDType(bias.dtype());
  }

  void Run(const Shards& s) const {
    const int out = masks.end();
    s.device().Run(kernels::AttentionBiasGrad{settings->ArgsFor(s),
                                              masks.Tensors(s, s.in(out), s.in(out + 1)),
                                              s.in(out + 2).Contiguous(), s.out()});
  }
};

// Its second output is each query's log-sum-exp, from which backward rebuilds the weights.
struct AttentionOp {
  static constexpr std::string_view kName = "attention";
  MaskInputs masks;
  Runtime<Settings> settings;

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in.first(3));
    return Rule(masks.Factors(in), {"bskgd", "bskg"}).OutputDType(Widened(in[0].dtype()), 1);
  }

  void Run(const Shards& s) const {
    s.device().Run(kernels::Attention{settings->ArgsFor(s), masks.Tensors(s, s.out(0), s.out(1))});
  }

  Saves saves() const { return Saves::AllInputs() | Saves::Outputs(); }
  DTensors Grad(const GradCall& call) const {
    DTensors inputs, grads;
    for (int i = 0; i < masks.end(); ++i) inputs.push_back(call.in(i));
    inputs.insert(inputs.end(), {call.out(0), call.out(1), call.dy()});
    if (call.wanted(0) || call.wanted(1) || call.wanted(2)) {
      grads = ApplyAll(AttentionGradOp{masks, settings}, inputs);
    }
    if (masks.bias && call.wanted(masks.bias_input())) {
      grads.resize(masks.end());
      grads.back() = ApplyAll(AttentionBiasGradOp{masks, settings}, inputs)[0];
    }
    return grads;
  }
};

// Splits the heads of a query or a mask, [batch, queries, heads, n], into Attention's two dims.
DTensor GroupHeads(const DTensor& rows, int64_t kv_heads) {
  const int64_t heads = rows.size(2);
  if (heads == 1 || heads == kv_heads) return Unsqueeze(rows, 3);
  return Reshape(rows, rows.shape().With(2, kv_heads).Inserting(3, heads / kv_heads));
}

}  // namespace

DTensor Attention(const DTensor& query, const DTensor& key, const DTensor& value,
                  const AttentionOptions& options) {
  constexpr int64_t kFarthest = int64_t{1} << 60;
  if (query.ndim() != 5 || key.ndim() != 4) {
    Fail("attention: the query must have 5 dims and the key 4: {} and {}", query.spec(),
         key.spec());
  }
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    Fail("attention: dropout must be from 0 to 1, not {}", options.dropout);
  }
  if (options.first_query < 0) Fail("attention: first_query is {}", options.first_query);
  if (options.window < 0) Fail("attention: the window cannot be negative: {}", options.window);
  const DTensor spans = internal::QuerySpans(query, key, options);
  const DTensor bias = internal::AttentionBias(query, key, options.mask);
  internal::Context& context = internal::Context::Of(query);
  Settings settings = {
      {.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(4)))),
       .causal = options.causal,
       .first_query = std::min(options.first_query, kFarthest),
       .window = std::min(options.window, kFarthest),
       .dropout = context.evaluating ? 0 : options.dropout,
       .only_lengths = !options.positions.defined() && !options.documents.defined()}};
  if (settings.args.dropout > 0) {
    settings.draw = context.NextDraw(AttentionOp::kName, query.shape().With(4, key.size(1)));
  }
  DTensors inputs = {query, key, value};
  if (spans.defined()) inputs.push_back(spans);
  if (bias.defined()) inputs.push_back(bias);
  return ApplyAll(AttentionOp{{spans.defined(), bias.defined()}, {settings}}, inputs)[0];
}

DTensor ScaledDotProductAttention(const DTensor& query, const DTensor& key, const DTensor& value,
                                  const AttentionOptions& options) {
  const int ndim = query.ndim();
  if (ndim < 2 || ndim > 4 || key.ndim() != ndim || value.ndim() != ndim) {
    Fail("attention: query, key and value must all have 2, 3 or 4 dims: {}, {} and {}",
         query.spec(), key.spec(), value.spec());
  }
  if (ndim < 4) {
    return Squeeze(ScaledDotProductAttention(Unsqueeze(query, 0), Unsqueeze(key, 0),
                                             Unsqueeze(value, 0), options),
                   0);
  }
  if (const int64_t wider = value.size(3) - query.size(3); wider != 0) {
    // The kernel has one head size. Columns of zeros change no score and no other column.
    AttentionOptions scaled = options;
    scaled.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
    const std::vector<int64_t> pad = {0, std::abs(wider)};
    if (wider > 0) return ScaledDotProductAttention(Pad(query, pad), Pad(key, pad), value, scaled);
    return Slice(ScaledDotProductAttention(query, key, Pad(value, pad), scaled), 3, 0,
                 value.size(3));
  }
  const int64_t heads = query.size(1), kv_heads = key.size(1);
  if (heads != kv_heads && (kv_heads == 0 || heads % kv_heads != 0)) {
    Fail("attention: the heads of {} are not a multiple of those of {}", query.spec(), key.spec());
  }
  const DTensor rows = Transpose(query, 1, 2);
  const DTensor grouped = GroupHeads(rows, kv_heads);
  AttentionOptions regrouped = options;
  if (options.mask.defined()) {
    const DTensor mask = internal::MaskWithDimsOf(options.mask, query.shape().With(3, key.size(2)));
    regrouped.mask = GroupHeads(Transpose(mask, 1, 2), kv_heads);
  }
  const DTensor out = Attention(grouped, Transpose(key, 1, 2), Transpose(value, 1, 2), regrouped);
  return Transpose(heads == kv_heads ? Squeeze(out, 3) : Reshape(out, rows.shape()), 1, 2);
}

}  // namespace weft
