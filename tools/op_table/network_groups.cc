#include <limits>

#include "weft/base/error.h"
#include "weft/dtensor/ops/neural.h"
#include "weft/dtensor/ops/products.h"
#include "weft/tools/op_table/groups.h"

namespace weft::op_table {
namespace {

Reduction ReductionOf(const Settings& s) {
  if (!s.Has("reduction")) return Reduction::kNone;
  if (s.Text("reduction") == "sum") return Reduction::kSum;
  if (s.Text("reduction") != "mean") s.Refuse("reduction", "mean, sum or none");
  return Reduction::kMean;
}

// How many dims a norm covers: those of normalized_shape, or else of the weight, or else one.
int NormalizedDims(Inputs in, const Settings& s) {
  if (!s.Has("normalized_shape")) return in.size() > 1 ? in[1].ndim() : 1;
  const Shape shape = s.DimList("normalized_shape");
  const int first = in[0].ndim() - shape.size();
  if (first < 0 || in[0].shape().Slice(first, in[0].ndim()) != shape) {
    s.Refuse("normalized_shape", fmt::format("the last sizes of {}", in[0].shape()));
  }
  return shape.size();
}

DTensors CallLayerNorm(Inputs in, const Settings& s) {
  return {LayerNorm(in[0], Optional(in, 1), Optional(in, 2), s.Real("eps"), NormalizedDims(in, s))};
}

DTensors CallRmsNorm(Inputs in, const Settings& s) {
  const double machine = in[0].dtype() == DType::kF64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon();
  return {RmsNorm(in[0], Optional(in, 1), s.Has("eps") ? s.Real("eps") : machine,
                  NormalizedDims(in, s))};
}

DTensors CallCrossEntropy(Inputs in, const Settings& s) {
  return {CrossEntropy(in[0], in[1],
                       {.reduction = ReductionOf(s),
                        .ignore_index = s.Integer("ignore_index"),
                        .weight = Optional(in, 2),
                        .label_smoothing = s.Real("label_smoothing")})};
}

DTensors CallBinaryCrossEntropy(Inputs in, const Settings& s) {
  return {BinaryCrossEntropyWithLogits(
      in[0], in[1],
      {.reduction = ReductionOf(s), .weight = Optional(in, 2), .pos_weight = Optional(in, 3)})};
}

IndexInput IndexOfClass(Specs in, const Settings&) {
  return {1, in[0].ndim() == 0 ? 0 : in[0].shape()[in[0].ndim() == 1 ? 0 : 1]};
}

DTensors CallRotary(Inputs in, const Settings& s) {
  const DTensor& x = in[0];
  if (x.ndim() == 0) Fail("rotary: {} has no dims", x.spec());
  return {Rotary(x, RotaryFrequencies(x.world(), x.mesh(), x.size(-1), s.Real("theta"), x.dtype()),
                 s.Integer("start"), s.Dim())};
}

DTensors CallAttention(Inputs in, const Settings& s) {
  AttentionOptions options = {.causal = s.Flag("is_causal"),
                              .dropout = s.Real("dropout_p"),
                              .window = s.Integer("window"),
                              .mask = Optional(in, 3)};
  if (s.Has("scale")) options.scale = s.Real("scale");
  const bool grouped = in[0].ndim() == 5 && in[1].ndim() == 4;
  return {(grouped ? Attention : ScaledDotProductAttention)(in[0], in[1], in[2], options)};
}

constexpr Op kProducts[] = {
    {"matmul mm bmm mv dot", "input other", "",
     [](Inputs in, const Settings&) { return DTensors{Matmul(in[0], in[1])}; }},
    {"linear", "input weight [bias]", "",
     [](Inputs in, const Settings&) { return DTensors{Linear(in[0], in[1], Optional(in, 2))}; }},
    {"grouped_linear", "input weight", "counts",
     [](Inputs in, const Settings& s) {
       return DTensors{GroupedLinear(in[0], in[1], s.Integers("counts"))};
     }},
    {"einsum", "operands...", "equation",
     [](Inputs in, const Settings& s) {
       return DTensors{Einsum(s.Text("equation"), {in.begin(), in.end()})};
     }},
};

constexpr Op kNetworks[] = {
    {"softmax", "input", "dim|axis=-1",
     [](Inputs in, const Settings& s) { return DTensors{Softmax(in[0], s.Dim())}; }},
    {"log_softmax", "input", "dim|axis=-1",
     [](Inputs in, const Settings& s) { return DTensors{LogSoftmax(in[0], s.Dim())}; }},
    {"layer_norm", "input [weight] [bias]", "normalized_shape=None eps=1e-5", CallLayerNorm},
    {"rms_norm", "input [weight]", "normalized_shape=None eps=None", CallRmsNorm},
    {"add_layer_norm", "input residual [weight] [bias]", "eps=1e-5",
     [](Inputs in, const Settings& s) {
       const NormedSum both =
           AddLayerNorm(in[0], in[1], Optional(in, 2), Optional(in, 3), s.Real("eps"));
       return DTensors{both.normed, both.sum};
     }},
    {"add_rms_norm", "input residual [weight]", "eps=1e-6",
     [](Inputs in, const Settings& s) {
       const NormedSum both = AddRmsNorm(in[0], in[1], Optional(in, 2), s.Real("eps"));
       return DTensors{both.normed, both.sum};
     }},
    {"swiglu", "gate up", "",
     [](Inputs in, const Settings&) { return DTensors{SwiGlu(in[0], in[1])}; }},
    {"dropout", "input", "p=0.5 training|train=True",
     [](Inputs in, const Settings& s) {
       return DTensors{Dropout(in[0], s.Flag("training") ? s.Real("p") : 0)};
     }},
    {"cross_entropy", "input target [weight]", "ignore_index=-100 reduction=mean label_smoothing=0",
     CallCrossEntropy, IndexOfClass},
    {"binary_cross_entropy_with_logits", "input target [weight] [pos_weight]", "reduction=mean",
     CallBinaryCrossEntropy},
    {"mse_loss", "input target", "reduction=mean",
     [](Inputs in, const Settings& s) { return DTensors{MseLoss(in[0], in[1], ReductionOf(s))}; }},
    {"rotary rotary_embedding rope", "input", "theta|base=10000 start|offset=0 dim=1", CallRotary},
    {"scaled_dot_product_attention attention sdpa", "query key value [attn_mask]",
     "is_causal|causal=False dropout_p|dropout=0 scale=None enable_gqa=True window=0",
     CallAttention},
};

}  // namespace

std::vector<OpGroup> NetworkGroups() {
  return {
      {"Products",
       "Splitting a contracted dim leaves a `Partial`, with no traffic. A pending sum passes "
       "through one operand.",
       kProducts},
      {"Networks",
       "Over a split dim, softmax, the norms and cross-entropy exchange a few numbers for each "
       "row. Attention splits over batch, heads and positions.",
       kNetworks},
  };
}

}  // namespace weft::op_table
