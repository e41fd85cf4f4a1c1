#include "weft/pipeline/batch_loss.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/scopes.h"

namespace weft::internal {
namespace {

// Each microbatch's share of the batch's loss.
std::vector<double> Shares(std::span<const Microbatch> microbatches) {
  std::vector<double> shares;
  double total = 0;
  for (const auto& [inputs, targets, weight, stage_inputs] : microbatches) {
    const auto rows = inputs.empty() ? RowsOf(targets) : RowsOf(inputs);
    if (!weight && !rows) {
      Fail("pipeline: microbatch {} needs inputs, targets or a weight on the last stage's ranks",
           shares.size());
    }
    if (weight && (!std::isfinite(*weight) || *weight < 0)) {
      Fail("pipeline: microbatch {} has the weight {}, which must be finite and not negative",
           shares.size(), *weight);
    }
    total += shares.emplace_back(weight ? *weight : static_cast<double>(*rows));
  }
  if (total == 0) Fail("pipeline: all {} microbatches have the weight 0", shares.size());
  for (double& share : shares) share /= total;
  return shares;
}

// For each microbatch, the tensors that a stage's labels may come from.
std::vector<Values> LabelSources(std::span<const Microbatch> microbatches, int stage, bool last) {
  std::vector<Values> sources;
  for (const Microbatch& microbatch : microbatches) {
    Values& source = sources.emplace_back();
    if (last) source.Add("targets", microbatch.targets);
    source.Add("own", OwnInputs(microbatch.stage_inputs, stage));
  }
  return sources;
}

// `sum` + `term`, which are f32 or f64, in the wider of the two. `sum` may be undefined.
DTensor AddLoss(const DTensor& sum, const DTensor& term) {
  if (!sum.defined()) return term;
  const DType wide = sum.dtype() == DType::kF64 ? DType::kF64 : term.dtype();
  return Cast(sum, wide) + Cast(term, wide);
}

}  // namespace

BatchLoss::BatchLoss(const StageList& stages, StageMetadataChannel& channel,
                     std::span<const Microbatch> microbatches)
    : stages_(stages) {
  const int last = stages.last();
  StageMetadata weights;
  if (stages.Runs(last)) {
    weights.shares = Shares(microbatches);
    weights.weighed_by_rows = std::ranges::none_of(
        microbatches, [](const Microbatch& part) { return part.weight.has_value(); });
  }
  for (const int stage : stages.with_loss()) {
    if (stage < last && stages.Runs(last))
      channel.Send(last, stage, StageMetadataChannel::kUnnumbered, weights);
    if (!stages.Runs(stage)) continue;
    if (stage < last) weights = channel.Receive(last, stage, StageMetadataChannel::kUnnumbered);
    shares_ = weights.shares;
    if (shares_.size() != microbatches.size()) {
      Fail("pipeline: stage {} was given {} microbatches, but the last one {}", stage,
           microbatches.size(), shares_.size());
    }
    // Exact mode counts the labels in one way, however many microbatches there are.
    if ((shares_.size() > 1 || stages.world().exact()) && weights.weighed_by_rows) {
      means_.try_emplace(stage, LabelSources(microbatches, stage, stage == last), shares_);
    }
  }
}

MeanDivisors* BatchLoss::Begin(int stage, int microbatch) {
  const auto found = means_.find(stage);
  if (found == means_.end()) return nullptr;
  found->second.Begin(microbatch);
  return &found->second;
}

void BatchLoss::Add(int stage, int microbatch, const DTensor& loss) {
  if (loss.shape().product() != 1 || !IsFloat(loss.dtype()) || loss.mesh() != stages_[stage].mesh) {
    Fail("pipeline: the loss must be one float on the {}stage's mesh, not {}",
         stage == stages_.last() ? "last " : "", loss.spec());
  }
  // Uneven microbatches may leave their means Partial in different ways.
  const StrictScope lenient(stages_.world(), false);
  const DTensor part = Cast(loss.Detach(), Widened(loss.dtype())) * shares_[microbatch];
  if (!stages_.world().exact()) {
    sums_[stage] = AddLoss(sums_[stage], part);
    return;
  }
  const Spec whole = part.spec().Replicated().WithShape({});
  exact_sums_.try_emplace(stage, Context::Of(part), whole).first->second.Add(Reshape(part, {}));
}

std::map<int, Values> BatchLoss::Finish() {
  for (const auto& [stage, means] : means_) means.Check();
  std::map<int, Values> parts(sums_.begin(), sums_.end());
  for (auto& [stage, sum] : exact_sums_) {
    sum.Finish(sum.words()[0].placements());
    for (size_t i = 0; i < sum.words().size(); ++i)
      parts[stage].Add(std::to_string(i), sum.words()[i]);
  }
  return parts;
}

DTensor TotalLoss(const std::vector<Values>& parts) {
  if (parts.empty() || parts[0].entries().size() == 1) {
    DTensor total;
    for (const Values& part : parts) total = AddLoss(total, part.tensor());
    return total;
  }
  const auto binned = [](const Values& part) {
    return exact::BinnedSum({part["0"], part["1"], part["2"]});
  };
  exact::BinnedSum total = binned(parts[0]);
  for (const Values& part : std::span(parts).subspan(1)) total.Merge(binned(part));
  return total.Value();
}

}  // namespace weft::internal
