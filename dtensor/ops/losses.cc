#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/sums.h"
#include "weft/dtensor/ops/dim_arguments.h"
#include "weft/dtensor/ops/label_smoothing.h"
#include "weft/dtensor/ops/mean_divisors.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/kernels/builtin/cross_entropy.h"
#include "weft/kernels/builtin/indexing.h"
#include "weft/kernels/builtin/reduce.h"

namespace weft {
namespace {

using internal::AsRows;
using internal::AsVector;
using internal::Settled;

// The factors of logits, whose last dim is the classes, and of their rows.
struct LogitFactors {
  explicit LogitFactors(const Spec& logits)
      : rows(Rule::Factors(logits.ndim() - 1)), all(rows + "V") {}

  std::string rows, all;
};

// Returns each row's logit of its target, or 0 where another rank holds that class.
struct TargetLogitOp {
  static constexpr std::string_view kName = "cross_entropy";

  Rule MakeRule(Specs in) const {
    const LogitFactors f(in[0]);
    return Rule({f.all, f.rows}, {f.rows}).Reduces("V").Moves({0});
  }
  void Run(const Shards& s) const {
    const Tensor logits = AsRows(s.in(0));
    const Shape each = {logits.size(0), 1, 1};
    const kernels::IndexRange range = {s.in_box(0).offset.back(), s.in_spec(0).shape().back(),
                                       "cross_entropy"};
    s.device().Run(kernels::Gather{logits.Reshape(each.With(1, logits.size(1))),
                                   s.in(1).Contiguous().Reshape(each), range,
                                   s.out().Reshape(each)});
  }
};

// Its inputs are the logits, their log-sum-exp, the targets and the rows' gradients.
struct RowLossGradOp {
  static constexpr std::string_view kName = "cross_entropy_backward";

  Rule MakeRule(Specs in) const {
    const LogitFactors f(in[0]);
    return Rule({f.all, f.rows, f.rows, f.rows}, {f.all}).Linear({3});
  }
  void Run(const Shards& s) const {
    s.device().Run(kernels::CrossEntropyGrad{AsRows(s.in(0)), AsVector(s.in(1)), AsVector(s.in(2)),
                                             AsVector(s.in(3)), s.in_box(0).offset.back(),
                                             AsRows(s.out())});
  }
};

// It takes logits and targets, and returns each row's loss and log-sum-exp in the Widened dtype.
struct RowLossOp {
  static constexpr std::string_view kName = "cross_entropy";

  Rule MakeRule(Specs in) const {
    internal::RequireFloats(in.first(1));
    const LogitFactors f(in[0]);
    const DType dtype = Widened(in[0].dtype());
    return Rule({f.all, f.rows}, {f.rows, f.rows})
        .Decomposes("V")
        .OutputDType(dtype, 0)
        .OutputDType(dtype, 1);
  }

  void Run(const Shards& s) const {
    s.device().Run(kernels::CrossEntropy{AsRows(s.in(0)), AsVector(s.in(1)), AsVector(s.out(0)),
                                         AsVector(s.out(1))});
  }

  // Each shard's log-sum-exp is taken from the logits as they are, so they need no wider copy.
  DTensors Decompose(Inputs in, Specs out) const {
    const DTensor& logits = in[0];
    const DTensor parts =
        internal::PlacesPerShard(logits, internal::Only(logits.ndim() - 1), 1, out[0].dtype());
    if (logits.has_local()) {
      const Tensor rows = AsRows(logits.local());
      rows.device().Run(kernels::Reduce{kernels::ReduceFn::kLogSumExp,
                                        rows.Reshape(rows.shape().Then({1})), 1,
                                        parts.local().Reshape({rows.size(0), 1})});
    }
    const DTensor total = Settled(LogSumExp(parts, {-1}));
    return {total - Cast(Settled(Apply(TargetLogitOp{}, in[0], in[1])), out[0].dtype()), total};
  }

  DTensors Exact(Inputs in, Specs out) const {
    const DTensor total =
        internal::exact::LogSumExp(kName, in[0], internal::Only(in[0].ndim() - 1), out[1]);
    return {total - Cast(Apply(TargetLogitOp{}, in[0], in[1]), out[0].dtype()), total};
  }

  Saves saves() const { return Saves::AllInputs() | Saves::Outputs(); }
  DTensors Grad(const GradCall& call) const {
    return {Apply(RowLossGradOp{}, call.in(0), call.out(1), call.in(1), call.dy())};
  }
};

DTensor WithDimLast(const DTensor& x, int dim) {
  if (dim == x.ndim() - 1) return x;
  Dims order;
  for (int other = 0; other < x.ndim(); ++other) order.push_back(other);
  return Permute(x, order.Without(dim).Then({dim}));
}

// Returns each label's weight in the loss. That is its class's weight or 1, and 0 if it is ignored.
DTensor LabelWeights(const DTensor& labels, const CrossEntropyOptions& options, DType dtype) {
  const DTensor counted = Ne(labels, options.ignore_index);
  if (!options.weight.defined()) return Cast(counted, dtype);
  const DTensor table = Unsqueeze(Cast(options.weight, dtype), 1);
  return Where(counted, Settled(Squeeze(Embedding(table, Where(counted, labels, 0)), -1)), 0);
}

// Returns each row's weighted loss. `valid` is `labels` with 0 in place of those that are ignored.
DTensor RowLosses(const DTensor& logits, const DTensor& labels, const DTensor& valid,
                  const CrossEntropyOptions& options) {
  const double smoothing = options.label_smoothing;
  if (smoothing == 0) {
    const DTensor losses = ApplyAll(RowLossOp{}, {logits, valid})[0];
    return options.weight.defined() ? losses * LabelWeights(labels, options, losses.dtype())
                                    : losses;
  }
  const DTensor x = internal::ReducedOnce(RowLossOp::kName, logits);
  const DTensor log_sum_exp = ApplyAll(RowLossOp{}, {x.Detach(), valid})[1];
  const DType dtype = log_sum_exp.dtype();
  const DTensor weights = options.weight.defined()
                              ? Cast(options.weight, dtype)
                              : Expand(internal::AsTensor(1, dtype, x), {x.size(-1)});
  const DTensor peak = LabelWeights(labels, options, dtype) * (1 - smoothing);
  const DTensor spread = weights * (smoothing / static_cast<double>(x.size(-1)));
  return internal::SmoothedRowLosses(x, log_sum_exp, valid, peak, spread);
}

DTensor MeanOverLabels(const DTensor& sum, const DTensor& labels,
                       const CrossEntropyOptions& options) {
  const internal::LabelCount count = [options, dtype = sum.dtype()](const DTensor& some) {
    return Sum(LabelWeights(Cast(some, DType::kI64), options, dtype));
  };
  if (options.weight.defined() && options.weight.requires_grad()) {
    return internal::DivideParts(sum, Settled(count(labels)));
  }
  internal::MeanDivisors* divisors = internal::Context::Of(sum).mean_divisors;
  const DTensor divisor =
      divisors != nullptr ? divisors->Divisor(labels, count) : Settled(count(labels));
  DTensor mean = internal::DivideParts(sum.Detach(), divisor);
  // The node holds the divisor itself, since a recomputation could not ask for it again.
  if (internal::NeedsRecording({&sum, 1})) {
    internal::Record(RowLossOp::kName, {&sum, 1}, {&mean, 1},
                     [divisor](const std::vector<bool>&, std::span<const DTensor> grads) {
                       return DTensors{grads[0] / divisor};
                     });
  }
  return mean;
}

}  // namespace

DTensor CrossEntropy(const DTensor& logits, const DTensor& target,
                     const CrossEntropyOptions& options) {
  const int dim =
      internal::CheckDim("cross_entropy", logits, options.dim.value_or(logits.ndim() > 1 ? 1 : 0));
  if (!IsInteger(target.dtype()) || target.shape() != logits.shape().Without(dim)) {
    Fail(
        "cross_entropy: with classes along dim {} of {}, the target must be integers of shape {}, "
        "not {}",
        dim, logits.spec(), logits.shape().Without(dim), target.spec());
  }
  if (options.weight.defined() && options.weight.shape() != Shape{logits.size(dim)}) {
    Fail("cross_entropy: {} is not a weight for each class of {}", options.weight.spec(),
         logits.spec());
  }
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    Fail("cross_entropy: label_smoothing must be from 0 to 1, not {}", options.label_smoothing);
  }
  const DTensor classes = Cast(target, DType::kI64);
  const DTensor counted = Ne(classes, options.ignore_index);
  const DTensor valid = Where(counted, classes, 0);
  DTensor losses = Where(counted, RowLosses(WithDimLast(logits, dim), classes, valid, options), 0);
  if (options.reduction != Reduction::kNone) losses = Sum(losses);
  if (options.reduction == Reduction::kMean) losses = MeanOverLabels(losses, target, options);
  return options.widen ? losses : internal::Narrowed(losses, logits.dtype());
}

DTensor MseLoss(const DTensor& x, const DTensor& target, Reduction reduction) {
  const DTensor difference = x - target;
  if (!IsFloat(difference.dtype())) Fail("mse_loss: it needs floats, not {}", x.spec());
  const DTensor squares = difference * difference;
  if (reduction == Reduction::kNone) return squares;
  return reduction == Reduction::kSum ? Sum(squares) : Mean(squares);
}

}  // namespace weft
