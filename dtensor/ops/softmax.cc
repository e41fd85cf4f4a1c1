#include "weft/kernels/builtin/softmax.h"

#include "weft/dtensor/ops/dim_arguments.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/ops/row_statistics.h"

namespace weft {
namespace {

using internal::AsRows;
using internal::Settled;

// Both ops work on the last dim.
Rule RowRule(Specs in) {
  internal::RequireFloats(in);
  const std::string factors = Rule::Factors(in[0].ndim());
  Rule rule(std::vector(in.size(), factors), {factors});
  if (in[0].shape().back() > 0) rule.Decomposes(factors.substr(factors.size() - 1));
  return rule;
}

// Its inputs are the output y and its gradient.
struct SoftmaxGradOp {
  static constexpr bool kLinewise = true;
  static constexpr std::string_view kName = "softmax_backward";
  bool log;

  Rule MakeRule(Specs in) const { return RowRule(in).Linear({1}); }

  void Run(const Shards& s) const {
    s.device().Run(kernels::SoftmaxGrad{AsRows(s.in(0)), AsRows(s.in(1)), log, AsRows(s.out())});
  }

  DTensors Decompose(Inputs in, Specs) const {
    const DType dtype = in[0].dtype();
    const DTensor y = Cast(in[0], Widened(dtype)), dy = Cast(in[1], Widened(dtype));
    const DTensor total = Settled(Sum(log ? dy : dy * y, {-1}, true));
    return {internal::Narrowed(log ? dy - Exp(y) * total : (dy - total) * y, dtype)};
  }
};

struct SoftmaxOp {
  bool log;

  static constexpr bool kLinewise = true;
  std::string_view name() const { return log ? "log_softmax" : "softmax"; }
  Rule MakeRule(Specs in) const { return RowRule(in); }

  void Run(const Shards& s) const {
    s.device().Run(kernels::Softmax{AsRows(s.in(0)), log, AsRows(s.out())});
  }

  DTensors Decompose(Inputs in, Specs) const {
    const DTensor x = Cast(in[0], Widened(in[0].dtype()));
    const DTensor shifted = x - Settled(Amax(x, {-1}, true));
    const DTensor exponentials = Exp(shifted);
    const DTensor total = Settled(Sum(exponentials, {-1}, true));
    return {Cast(log ? shifted - Log(total) : exponentials / total, in[0].dtype())};
  }

  Saves saves() const { return Saves::Outputs(); }
  DTensors Grad(const GradCall& call) const {
    return {Apply(SoftmaxGradOp{log}, call.out(), call.dy())};
  }
};

DTensor Along(const SoftmaxOp& op, const DTensor& x, int dim) {
  dim = internal::CheckDim(op.name(), x, dim, std::max(x.ndim(), 1));
  if (x.ndim() == 0) return Reshape(Apply(op, Unsqueeze(x, 0)), {});
  if (dim == x.ndim() - 1) return Apply(op, x);
  return Transpose(Apply(op, Transpose(x, dim, -1)), dim, -1);
}

}  // namespace

DTensor Softmax(const DTensor& x, int dim) { return Along({.log = false}, x, dim); }
DTensor LogSoftmax(const DTensor& x, int dim) { return Along({.log = true}, x, dim); }

}  // namespace weft
