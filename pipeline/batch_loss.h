#pragma once

#include <map>
#include <span>
#include <vector>

#include "weft/dtensor/exact/binned_sum.h"
#include "weft/pipeline/batch_means.h"
#include "weft/pipeline/microbatch.h"
#include "weft/pipeline/stage_metadata_channel.h"

namespace weft::internal {

// The loss of one run of a schedule: what each microbatch weighs, and each stage's sum so far.
class BatchLoss {
 public:
  // Collective. The last stage's ranks weigh the microbatches, and tell the other stages with
  // losses.
  BatchLoss(const StageList& stages, StageMetadataChannel& channel,
            std::span<const Microbatch> microbatches);

  // The microbatch's share of the batch's loss. Only the ranks of a stage with a loss know it.
  double share(int microbatch) const { return shares_[microbatch]; }

  // What the means over labels are divided by in this forward pass. Null for their own counts.
  MeanDivisors* Begin(int stage, int microbatch);
  // Throws unless `loss` is one float on the stage's mesh.
  void Add(int stage, int microbatch, const DTensor& loss);
  // The weighted sums of this rank's stages, by stage. Collective over their meshes.
  std::map<int, Values> Finish();

 private:
  const StageList& stages_;
  std::vector<double> shares_;
  std::map<int, BatchMeans> means_;             // By stage.
  std::map<int, DTensor> sums_;                 // By stage.
  std::map<int, exact::BinnedSum> exact_sums_;  // In exact mode, these take their place.
};

// Adds up what BatchLoss::Finish gave on all stages, once it is on one mesh. It is undefined if
// there are no parts.
DTensor TotalLoss(const std::vector<Values>& parts);

}  // namespace weft::internal
