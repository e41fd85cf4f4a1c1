#include "weft/pipeline/batch_loss.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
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
    if (shares_.size() > 1 && weights.weighed_by_rows) {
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
  sums_[stage] = AddLoss(sums_[stage], part);
}

std::map<int, DTensor> BatchLoss::Finish() {
  for (const auto& [stage, means] : means_) means.Check();
  return std::move(sums_);
}

DTensor AddLoss(const DTensor& sum, const DTensor& term) {
  if (!sum.defined()) return term;
  const DType wide = sum.dtype() == DType::kF64 ? DType::kF64 : term.dtype();
  return Cast(sum, wide) + Cast(term, wide);
}

}  // namespace weft::internal
