#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/kernels/builtin/norm.h"

namespace weft {
namespace {

using internal::AsRows;
using internal::AsVector;
using internal::Narrowed;
using internal::Settled;

// What a norm and its gradients have in common.
struct Rows {
  int dims;
  bool center;
  double epsilon;

  kernels::NormArgs args() const { return {epsilon, center}; }

  // Returns the rule for an op whose first `full` inputs have the shape of x, and whose other
  // inputs have the shape of one row.
  Rule MakeRule(Specs in, int full, bool row_output) const {
    internal::RequireFloats(in);
    const int ndim = in[0].ndim();
    if (dims < 1 || dims > ndim) Fail("cannot normalise the last {} dims", dims);
    const Shape row_shape = in[0].shape().Slice(ndim - dims, ndim);
    const std::string all = Rule::Factors(ndim), row = all.substr(ndim - dims);
    std::vector<std::string> inputs(full, all);
    for (const Spec& spec : in.subspan(full)) {
      if (spec.shape() != row_shape) Fail("a weight or bias must have shape {}", row_shape);
      inputs.push_back(row);
    }
    return Rule(std::move(inputs), {row_output ? row : all})
        .Decomposes(row)
        .Reduces(all.substr(0, ndim - dims));
  }

  DTensor RowMean(const DTensor& x) const {
    Dims last;
    for (int dim = -dims; dim < 0; ++dim) last.push_back(dim);
    return Settled(Mean(x, last, true));
  }

  struct Normalized {
    DTensor x, scale;
  };
  Normalized Normalize(const DTensor& input) const {
    DTensor x = Cast(input, Widened(input.dtype()));
    if (center) x = x - RowMean(x);
    const DTensor scale = Rsqrt(RowMean(x * x) + epsilon);
    return {x * scale, scale};
  }

  friend bool operator==(const Rows&, const Rows&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const Rows& rows) {
    return H::combine(std::move(state), rows.dims, rows.center, rows.epsilon);
  }
};

// Its inputs are x, dy and, optionally, the weight.
struct NormGradOp {
  static constexpr std::string_view kName = "norm_backward";
  Rows rows;

  Rule MakeRule(Specs in) const { return rows.MakeRule(in, 2, false).Linear({1}); }

  void Run(const Shards& s) const {
    s.device().Run(kernels::NormGrad{rows.args(), AsRows(s.in(0), rows.dims),
                                     s.input_count() > 2 ? AsVector(s.in(2)) : Tensor(),
                                     AsRows(s.in(1), rows.dims), AsRows(s.out(), rows.dims)});
  }

  DTensors Decompose(Inputs in, Specs) const {
    const auto [normalized, scale] = rows.Normalize(in[0]);
    DTensor dy = Cast(in[1], normalized.dtype());
    if (in.size() > 2) dy = dy * in[2];
    DTensor dx = dy - normalized * rows.RowMean(dy * normalized);
    if (rows.center) dx = dx - rows.RowMean(dy);
    return {Narrowed(dx * scale, in[0].dtype())};
  }
};

// Its inputs are x and dy.
struct NormWeightGradOp {
  static constexpr std::string_view kName = "norm_weight_backward";
  Rows rows;

  Rule MakeRule(Specs in) const { return rows.MakeRule(in, 2, true).Linear({1}); }

  void Run(const Shards& s) const {
    s.device().Run(kernels::NormWeightGrad{rows.args(), AsRows(s.in(0), rows.dims),
                                           AsRows(s.in(1), rows.dims), AsVector(s.out())});
  }

  DTensors Decompose(Inputs in, Specs out) const {
    return {internal::SumTo(Cast(rows.Normalize(in[0]).x, in[0].dtype()) * in[1], out[0].shape())};
  }
};

// Its inputs are x, and then the weight and the bias if there are any.
struct NormOp {
  Rows rows;
  bool has_weight, has_bias;

  std::string_view name() const { return rows.center ? "layer_norm" : "rms_norm"; }
  int bias_input() const { return has_weight ? 2 : 1; }

  Rule MakeRule(Specs in) const { return rows.MakeRule(in, 1, false); }

  void Run(const Shards& s) const {
    s.device().Run(kernels::Norm{
        rows.args(), AsRows(s.in(0), rows.dims), has_weight ? AsVector(s.in(1)) : Tensor(),
        has_bias ? AsVector(s.in(bias_input())) : Tensor(), AsRows(s.out(), rows.dims)});
  }

  DTensors Decompose(Inputs in, Specs) const {
    DTensor y = rows.Normalize(in[0]).x;
    if (has_weight) y = y * in[1];
    if (has_bias) y = y + in[bias_input()];
    return {Cast(y, in[0].dtype())};
  }

  Saves saves() const { return has_weight ? Saves::Input(0) | Saves::Input(1) : Saves::Input(0); }

  DTensors Grad(const GradCall& call) const {
    DTensors grads(call.input_count());
    if (call.wanted(0)) {
      grads[0] = has_weight ? Apply(NormGradOp{rows}, call.in(0), call.dy(), call.in(1))
                            : Apply(NormGradOp{rows}, call.in(0), call.dy());
    }
    if (has_weight && call.wanted(1))
      grads[1] = Apply(NormWeightGradOp{rows}, call.in(0), call.dy());
    if (has_bias && call.wanted(bias_input())) {
      grads[bias_input()] = internal::SumTo(call.dy(), call.in_spec(bias_input()).shape());
    }
    return grads;
  }
};

DTensor Normalize(const Rows& rows, const DTensor& x, const DTensor& weight, const DTensor& bias) {
  const NormOp op = {rows, weight.defined(), bias.defined()};
  if (op.has_weight && op.has_bias) {
    return Apply(op, x, Cast(weight, x.dtype()), Cast(bias, x.dtype()));
  }
  if (op.has_weight || op.has_bias)
    return Apply(op, x, Cast(op.has_weight ? weight : bias, x.dtype()));
  return Apply(op, x);
}

}  // namespace

DTensor LayerNorm(const DTensor& x, const DTensor& weight, const DTensor& bias, double epsilon,
                  int dims) {
  return Normalize({dims, /*center=*/true, epsilon}, x, weight, bias);
}

DTensor RmsNorm(const DTensor& x, const DTensor& weight, double epsilon, int dims) {
  return Normalize({dims, /*center=*/false, epsilon}, x, weight, {});
}

}  // namespace weft
