#include "weft/dtensor/ops/label_smoothing.h"

#include <string>

#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/ops/row_statistics.h"
#include "weft/kernels/builtin/smoothed_loss.h"

namespace weft {
namespace {

using internal::AsRows;
using internal::AsVector;

// The inputs of both ops, in order. Only the gradient takes the last.
enum SmoothedInput : uint8_t { kLogits, kRowLogSumExp, kLabels, kPeak, kSpread, kTotal, kRowGrad };

Rule SmoothedRule(Specs in, bool gradient) {
  const std::string rows = Rule::Factors(in[kLogits].ndim() - 1);
  std::vector<std::string> inputs(in.size(), rows);
  inputs[kLogits] = rows + "V";
  inputs[kSpread] = "V";
  return Rule(inputs, {gradient ? rows + "V" : rows});
}

// Holds the tensors that a kernel's SmoothedTarget refers to.
struct SmoothedShards {
  explicit SmoothedShards(const Shards& s)
      : log_sum_exp(AsVector(s.in(kRowLogSumExp))),
        labels(AsVector(s.in(kLabels))),
        peak(AsVector(s.in(kPeak))),
        spread(AsVector(s.in(kSpread))),
        first(s.in_box(kLogits).offset.back()) {}

  kernels::SmoothedTarget target() const { return {log_sum_exp, labels, peak, spread, first}; }

  Tensor log_sum_exp, labels, peak, spread;
  int64_t first;
};

struct SmoothedLossGradOp {
  static constexpr std::string_view kName = "cross_entropy_backward";

  Rule MakeRule(Specs in) const { return SmoothedRule(in, /*gradient=*/true).Linear({kRowGrad}); }

  void Run(const Shards& s) const {
    const SmoothedShards shards(s);
    s.device().Run(kernels::SmoothedLossGrad{AsRows(s.in(kLogits)), shards.target(),
                                             AsVector(s.in(kTotal)), AsVector(s.in(kRowGrad)),
                                             AsRows(s.out())});
  }
};

// Each rank adds up the terms of the classes that it holds.
struct SmoothedLossOp {
  static constexpr bool kLinewise = true;
  static constexpr std::string_view kName = "cross_entropy";

  Rule MakeRule(Specs in) const {
    return SmoothedRule(in, /*gradient=*/false).Reduces("V").OutputDType(in[kPeak].dtype());
  }

  void Run(const Shards& s) const {
    const SmoothedShards shards(s);
    s.device().Run(
        kernels::SmoothedLoss{AsRows(s.in(kLogits)), shards.target(), AsVector(s.out())});
  }

  DTensors Grad(const GradCall& call) const {
    DTensors in, grads(kRowGrad);
    for (int i = 0; i < kRowGrad; ++i) in.push_back(call.in(i));
    in.push_back(call.dy());
    if (call.wanted(kLogits)) grads[kLogits] = ApplyAll(SmoothedLossGradOp{}, in)[0];
    // The rest is for class weights that are trained.
    if (!call.wanted(kPeak) && !call.wanted(kSpread)) return grads;
    const DTensor losses =
        Unsqueeze(in[kRowLogSumExp], -1) - Cast(in[kLogits], in[kRowLogSumExp].dtype());
    const DTensor terms = Unsqueeze(call.dy(), -1) * losses;
    grads[kPeak] = Squeeze(Gather(terms, -1, Unsqueeze(in[kLabels], -1)), -1);
    grads[kSpread] = internal::SumTo(terms, in[kSpread].shape());
    return grads;
  }
};

}  // namespace

DTensor internal::SmoothedRowLosses(const DTensor& logits, const DTensor& log_sum_exp,
                                    const DTensor& labels, const DTensor& peak,
                                    const DTensor& spread) {
  const DTensor total = peak.Detach() + Settled(Sum(spread.Detach()));
  return Settled(Apply(SmoothedLossOp{}, logits, log_sum_exp, labels, peak, spread, total));
}

}  // namespace weft
