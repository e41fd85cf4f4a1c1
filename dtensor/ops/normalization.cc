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
  Rule MakeRule(Specs in, int full, bool row_output, int outputs = 1) const {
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
    return Rule(std::move(inputs), std::vector(outputs, row_output ? row : all))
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

// Its inputs are x, dy, a tensor to add to the result if it `adds`, and the weight if there is one.
struct NormGradOp {
  static constexpr bool kLinewise = true;
  static constexpr std::string_view kName = "norm_backward";
  Rows rows;
  bool adds = false;

  int weight_input() const { return adds ? 3 : 2; }

  Rule MakeRule(Specs in) const {
    return rows.MakeRule(in, weight_input(), false)
        .Linear(adds ? std::vector{1, 2} : std::vector{1});
  }

  void Run(const Shards& s) const {
    s.device().Run(kernels::NormGrad{
        rows.args(), AsRows(s.in(0), rows.dims),
        s.input_count() > weight_input() ? AsVector(s.in(weight_input())) : Tensor(),
        AsRows(s.in(1), rows.dims), AsRows(s.out(), rows.dims),
        adds ? AsRows(s.in(2), rows.dims) : Tensor()});
  }

  DTensors Decompose(Inputs in, Specs) const {
    const auto [normalized, scale] = rows.Normalize(in[0]);
    DTensor dy = Cast(in[1], normalized.dtype());
    if (std::ssize(in) > weight_input()) dy = dy * in.back();
    DTensor dx = dy - normalized * rows.RowMean(dy * normalized);
    if (rows.center) dx = dx - rows.RowMean(dy);
    dx = Narrowed(dx * scale, in[0].dtype());
    return {adds ? dx + in[2] : dx};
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

  DTensors Exact(Inputs in, Specs out) const {
    const DTensor x = Cast(in[0], Widened(in[0].dtype()));
    const DTensor normed = rows.center ? LayerNorm(x, {}, {}, rows.epsilon, rows.dims)
                                       : RmsNorm(x, {}, rows.epsilon, rows.dims);
    return {internal::CastParts(internal::SumTo(normed * in[1], out[0].shape()), out[0].dtype())};
  }
};

// Its inputs are x, and then the weight and the bias if there are any.
struct NormOp {
  Rows rows;
  bool has_weight, has_bias;

  static constexpr bool kLinewise = true;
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

// Its inputs are x and the residual, and then those of a NormOp. Its outputs are the norm of their
// sum, and the sum.
struct AddNormOp {
  Rows rows;
  bool has_weight, has_bias;

  static constexpr bool kLinewise = true;
  std::string_view name() const { return rows.center ? "add_layer_norm" : "add_rms_norm"; }
  int bias_input() const { return has_weight ? 3 : 2; }

  Rule MakeRule(Specs in) const {
    if (in[0].shape() != in[1].shape()) Fail("the residual must have the input's shape");
    return rows.MakeRule(in, 2, false, /*outputs=*/2);
  }

  void Run(const Shards& s) const {
    s.device().Run(kernels::Norm{
        rows.args(), AsRows(s.in(0), rows.dims), has_weight ? AsVector(s.in(2)) : Tensor(),
        has_bias ? AsVector(s.in(bias_input())) : Tensor(), AsRows(s.out(0), rows.dims),
        AsRows(s.in(1), rows.dims), AsRows(s.out(1), rows.dims)});
  }

  DTensors Decompose(Inputs in, Specs out) const {
    DTensors rest(in.begin() + 1, in.end());
    rest[0] = in[0] + in[1];
    return {NormOp{rows, has_weight, has_bias}.Decompose(rest, out)[0], rest[0]};
  }

  Saves saves() const { return has_weight ? Saves::Outputs() | Saves::Input(2) : Saves::Outputs(); }

  DTensors Grad(const GradCall& call) const {
    DTensors grads(call.input_count());
    const DTensor sum = call.out(1);
    if (call.wanted(0) || call.wanted(1)) {
      DTensors inputs = {sum, call.dy(0), call.dy(1)};
      if (has_weight) inputs.push_back(call.in(2));
      grads[0] = grads[1] = ApplyAll(NormGradOp{rows, /*adds=*/true}, inputs)[0];
    }
    if (has_weight && call.wanted(2)) grads[2] = Apply(NormWeightGradOp{rows}, sum, call.dy());
    if (has_bias && call.wanted(bias_input())) {
      grads[bias_input()] = internal::SumTo(call.dy(), call.in_spec(bias_input()).shape());
    }
    return grads;
  }
};

NormedSum AddAndNormalize(const Rows& rows, const DTensor& x, const DTensor& residual,
                          const DTensor& weight, const DTensor& bias) {
  DTensors inputs = {x, residual};
  if (weight.defined()) inputs.push_back(Cast(weight, x.dtype()));
  if (bias.defined()) inputs.push_back(Cast(bias, x.dtype()));
  const DTensors outputs = ApplyAll(AddNormOp{rows, weight.defined(), bias.defined()}, inputs);
  return {outputs[0], outputs[1]};
}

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

NormedSum AddLayerNorm(const DTensor& x, const DTensor& residual, const DTensor& weight,
                       const DTensor& bias, double epsilon) {
  return AddAndNormalize({1, /*center=*/true, epsilon}, x, residual, weight, bias);
}

NormedSum AddRmsNorm(const DTensor& x, const DTensor& residual, const DTensor& weight,
                     double epsilon) {
  return AddAndNormalize({1, /*center=*/false, epsilon}, x, residual, weight, {});
}

}  // namespace weft
