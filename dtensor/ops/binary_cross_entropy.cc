#include <limits>

#include "weft/base/error.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shard_statistics.h"

namespace weft {
namespace {

constexpr std::string_view kBinaryLossName = "binary_cross_entropy_with_logits";

void CheckLossWeight(std::string_view role, const DTensor& weight, const DTensor& logits) {
  if (weight.defined() && !internal::BroadcastsTo(weight.shape(), logits.shape())) {
    Fail("{}: the {}, {}, does not broadcast to the logits, {}", kBinaryLossName, role,
         weight.spec(), logits.spec());
  }
}

}  // namespace

DTensor BinaryCrossEntropyWithLogits(const DTensor& logits, const DTensor& target,
                                     const BinaryCrossEntropyOptions& options) {
  if (!IsFloat(logits.dtype()) || !IsFloat(target.dtype()) || logits.shape() != target.shape()) {
    Fail("{}: the logits and the target must be floats of one shape, not {} and {}",
         kBinaryLossName, logits.spec(), target.spec());
  }
  CheckLossWeight("weight", options.weight, logits);
  CheckLossWeight("pos_weight", options.pos_weight, logits);
  const DType wide = Widened(Promote(logits.dtype(), target.dtype()));
  const auto widened = [&](const DTensor& x) {
    return Cast(internal::ReducedOnce(kBinaryLossName, x), wide);
  };
  const DTensor x = widened(logits), y = widened(target);
  // The two terms are -log(sigmoid(x)) and -log(1 - sigmoid(x)). Neither is formed as a difference,
  // so a tiny loss and its gradient keep their digits.
  constexpr double kNoThreshold = std::numeric_limits<double>::infinity();
  const DTensor positive = options.pos_weight.defined() ? y * widened(options.pos_weight) : y;
  const DTensor if_positive = positive * Softplus(-x, 1, kNoThreshold);
  const DTensor if_negative = (1 - y) * Softplus(x, 1, kNoThreshold);
  DTensor losses = if_positive + if_negative;
  if (options.weight.defined()) losses = losses * widened(options.weight);
  if (options.reduction == Reduction::kSum) losses = Sum(losses);
  if (options.reduction == Reduction::kMean) losses = Mean(losses);
  return internal::CastParts(losses, target.dtype());
}

}  // namespace weft
