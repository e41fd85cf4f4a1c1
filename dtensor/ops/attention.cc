#include "weft/kernels/builtin/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/layouts.h"
#include "weft/dtensor/ops/attention_masks.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/split_attention.h"
#include "weft/kernels/builtin/attention_bias_grad.h"
#include "weft/kernels/builtin/attention_grad.h"

namespace weft {
namespace {

using internal::AttentionInputs;
using internal::AttentionSettings;

// The kernels' arguments for a rank whose shards have all the keys.
struct ShardCall {
  ShardCall(const AttentionInputs& inputs, const AttentionSettings& settings, const Shards& s,
            const Tensor& out, const Tensor& log_sum_exp)
      : args(settings.ArgsAt(s.in_spec(0).shape().With(4, s.in(1).size(1)), s.in_box(0).offset)) {
    std::array<Tensor, 5> in;
    for (int i = 0; i < inputs.end(); ++i) in[i] = s.in(i);
    tensors = inputs.Tensors(in, out, log_sum_exp);
  }
  // This is for the gradient's ops.
  ShardCall(const AttentionInputs& inputs, const AttentionSettings& settings, const Shards& s)
      : ShardCall(inputs, settings, s, s.in(inputs.end()), s.in(inputs.end() + 1)) {}

  kernels::AttentionArgs args;
  kernels::AttentionTensors tensors;
};

Rule AttentionGradRule(const AttentionInputs& inputs, Specs in, std::vector<std::string> outputs) {
  std::vector<std::string> factors = inputs.Factors(in);
  factors.insert(factors.end(), {"bskgd", "bskg", "bskgd"});
  return Rule(std::move(factors), std::move(outputs)).Whole("td").Linear({inputs.end() + 2});
}

struct AttentionGradOp {
  static constexpr bool kLinewise = true;
  static constexpr std::string_view kName = "attention_backward";
  AttentionInputs inputs;
  Runtime<AttentionSettings> settings;

  Rule MakeRule(Specs in) const {
    Rule rule = AttentionGradRule(inputs, in, {"bskgd", inputs.KeyFactors(), inputs.KeyFactors()});
    rule.Reduces("g").OutputShape(in[1].shape(), 1).OutputShape(in[2].shape(), 2);
    return inputs.split_keys ? rule.Decomposes("s") : rule.Reduces("s");
  }

  void Run(const Shards& s) const {
    const ShardCall call(inputs, *settings, s);
    s.device().Run(kernels::AttentionGrad{call.args, call.tensors,
                                          s.in(inputs.end() + 2).Contiguous(), s.out(0), s.out(1),
                                          s.out(2)});
  }
  DTensors Decompose(Inputs in, Specs out) const {
    return SplitAttentionGrad(inputs, *settings, in, out);
  }

  DTensors Exact(Inputs in, Specs) const {
    const DTensors moved = internal::exact::SplitByHeads(in);
    return moved.empty() ? moved
                         : ApplyAll(AttentionGradOp{{inputs.spans, inputs.bias}, settings}, moved);
  }
};

struct AttentionBiasGradOp {
  static constexpr std::string_view kName = "attention_mask_backward";
  AttentionInputs inputs;
  Runtime<AttentionSettings> settings;

  Rule MakeRule(Specs in) const {
    const Spec& bias = in[inputs.bias_input()];
    return AttentionGradRule(inputs, in, {inputs.Factors(in).back()})
        .Reduces("bskg")
        .OutputShape(bias.shape())
        .OutputDType(bias.dtype());
  }

  void Run(const Shards& s) const {
    const ShardCall call(inputs, *settings, s);
    s.device().Run(kernels::AttentionBiasGrad{call.args, call.tensors,
                                              s.in(inputs.end() + 2).Contiguous(), s.out()});
  }
};

// Its second output is each query's log-sum-exp, from which backward rebuilds the weights.
struct AttentionOp {
  static constexpr bool kLinewise = true;
  static constexpr std::string_view kName = "attention";
  static constexpr bool kCostly = true;
  AttentionInputs inputs;
  Runtime<AttentionSettings> settings;

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in.first(3));
    Rule rule(inputs.Factors(in), {"bskgd", "bskg"});
    if (inputs.split_keys) rule.Decomposes("s");
    return rule.OutputDType(Widened(in[0].dtype()), 1);
  }

  void Run(const Shards& s) const {
    const ShardCall call(inputs, *settings, s, s.out(0), s.out(1));
    s.device().Run(kernels::Attention{call.args, call.tensors});
  }
  DTensors Decompose(Inputs in, Specs out) const {
    return SplitAttention(inputs, *settings, in, out);
  }

  DTensors Exact(Inputs in, Specs) const {
    const DTensors moved = internal::exact::SplitByHeads(in);
    return moved.empty() ? moved
                         : ApplyAll(AttentionOp{{inputs.spans, inputs.bias}, settings}, moved);
  }

  Saves saves() const { return Saves::AllInputs() | Saves::Outputs(); }
  DTensors Grad(const GradCall& call) const {
    DTensors in, grads;
    for (int i = 0; i < inputs.end(); ++i) in.push_back(call.in(i));
    in.insert(in.end(), {call.out(0), call.out(1), call.dy()});
    if (call.wanted(0) || call.wanted(1) || call.wanted(2)) {
      grads = ApplyAll(AttentionGradOp{inputs, settings}, in);
    }
    if (inputs.bias && call.wanted(inputs.bias_input())) {
      // A mask has a number for every key, so beside it whole keys cost little.
      for (const int i : {1, 2}) in[i] = internal::Unsplit(in[i], 1);
      grads.resize(inputs.end());
      grads.back() = ApplyAll(AttentionBiasGradOp{{inputs.spans, inputs.bias}, settings}, in)[0];
    }
    return grads;
  }
};

// Whether several ranks split the positions of all three alike.
bool SplitsPositionsAlike(const DTensor& query, const DTensor& key, const DTensor& value) {
  const std::span<const int> axes = query.spec().AxesOf(1);
  return std::ranges::any_of(axes, [&](int axis) { return query.mesh().size(axis) > 1; }) &&
         key.shape() == value.shape() && std::ranges::equal(axes, key.spec().AxesOf(1)) &&
         std::ranges::equal(axes, value.spec().AxesOf(1));
}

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
  AttentionSettings settings = {
      {.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(4)))),
       .causal = options.causal,
       .first_query = std::min(options.first_query, kFarthest),
       .window = std::min(options.window, kFarthest),
       .dropout = context.evaluating ? 0 : options.dropout,
       .only_lengths = !options.positions.defined() && !options.documents.defined(),
       .in_order = context.is_exact()},
      {},
      options.positions.defined()};
  if (settings.args.dropout > 0) {
    settings.draw = context.NextDraw(AttentionOp::kName, query.shape().With(4, key.size(1)));
  }
  DTensors inputs = {query, key, value};
  if (spans.defined()) inputs.push_back(spans);
  if (bias.defined()) inputs.push_back(bias);
  const AttentionInputs kinds = {spans.defined(), bias.defined(),
                                 SplitsPositionsAlike(query, key, value)};
  return ApplyAll(AttentionOp{kinds, {settings}}, inputs)[0];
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
