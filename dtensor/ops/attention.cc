#include "weft/kernels/builtin/attention.h"

#include <cmath>

#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/kernels/builtin/attention_grad.h"

namespace weft {
namespace {

struct Settings {
  AttentionOptions options;
  internal::RandomDraw draw;

  // Returns the kernel's arguments for this rank's shards. The query is input 0 and the keys are
  // input 1.
  kernels::AttentionArgs ArgsFor(const Shards& s) const {
    const Shape& query = s.in_spec(0).shape();
    const Dims& offset = s.in_box(0).offset;
    kernels::AttentionArgs args = {
        .scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.back()))),
        .causal = options.causal,
        .first_query = options.first_query + offset[1],
        .dropout = options.dropout};
    if (options.dropout > 0) args.place = draw.PlaceAt(query.With(4, s.in(1).size(1)), offset);
    return args;
  }
};

Tensor WithDenseRows(const Tensor& tensor) {
  return tensor.strides().back() == 1 ? tensor : tensor.Clone();
}

// Its inputs are the query, key, value, output, log-sum-exp and the output's gradient.
struct AttentionGradOp {
  static constexpr std::string_view kName = "attention_backward";
  Runtime<Settings> settings;

  Rule MakeRule(Specs) const {
    return Rule("bskgd,btkd,btkd,bskgd,bskg,bskgd->bskgd,btkd,btkd")
        .Whole("d")
        .Reduces("sg")
        .Linear({5});
  }

  void Run(const Shards& s) const {
    s.device().Run(
        kernels::AttentionGrad{settings->ArgsFor(s),
                               {WithDenseRows(s.in(0)), WithDenseRows(s.in(1)),
                                WithDenseRows(s.in(2)), s.in(3).Contiguous(), s.in(4).Contiguous()},
                               s.in(5).Contiguous(),
                               s.out(0),
                               s.out(1),
                               s.out(2)});
  }
};

// Its second output is each query's log-sum-exp, from which backward rebuilds the weights.
struct AttentionOp {
  static constexpr std::string_view kName = "attention";
  Runtime<Settings> settings;

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in);
    return Rule("bskgd,btkd,btkd->bskgd,bskg").OutputDType(Widened(in[0].dtype()), 1);
  }

  void Run(const Shards& s) const {
    s.device().Run(kernels::Attention{settings->ArgsFor(s),
                                      {WithDenseRows(s.in(0)), WithDenseRows(s.in(1)),
                                       WithDenseRows(s.in(2)), s.out(0), s.out(1)}});
  }

  Saves saves() const { return Saves::AllInputs() | Saves::Outputs(); }
  DTensors Grad(const GradCall& call) const {
    return ApplyAll(AttentionGradOp{settings},
                    {call.in(0), call.in(1), call.in(2), call.out(0), call.out(1), call.dy()});
  }
};

}  // namespace

DTensor Attention(const DTensor& query, const DTensor& key, const DTensor& value,
                  const AttentionOptions& options) {
  if (!(options.dropout >= 0 && options.dropout <= 1)) {
    Fail("attention: dropout must be from 0 to 1, not {}", options.dropout);
  }
  if (options.first_query < 0) Fail("attention: first_query is {}", options.first_query);
  Settings settings = {options};
  if (internal::Context::Of(query).evaluating) settings.options.dropout = 0;
  if (settings.options.dropout > 0 && query.ndim() == 5 && key.ndim() == 4) {
    settings.draw = internal::Context::Of(query).NextDraw(AttentionOp::kName,
                                                          query.shape().With(4, key.size(1)));
  }
  return ApplyAll(AttentionOp{{settings}}, {query, key, value})[0];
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
  const DTensor grouped =
      heads == kv_heads
          ? Unsqueeze(rows, 3)
          : Reshape(rows, rows.shape().With(2, kv_heads).Inserting(3, heads / kv_heads));
  const DTensor out = Attention(grouped, Transpose(key, 1, 2), Transpose(value, 1, 2), options);
  return Transpose(heads == kv_heads ? Squeeze(out, 3) : Reshape(out, rows.shape()), 1, 2);
}

}  // namespace weft
