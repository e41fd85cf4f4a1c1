#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/models/planning/idle_ranks.h"
#include "weft/models/planning/model_job.h"
#include "weft/models/planning/rank_summary.h"
#include "weft/trace/forecast.h"

namespace weft::internal {

// What a dry run says about a job. Counts and bytes are exact, and times are estimates.
struct JobPlan {
  // The rank with the highest peak.
  const RankSummary& Fullest() const;
  // The rank that computes for longest.
  const RankSummary& Busiest() const;
  // For each kind of collective and set of axes, the total of the rank that receives the most.
  std::vector<TrafficTotal> Traffic() const;
  // The mean share of the step that ranks wait for other stages.
  double Bubble() const;
  // Of a generation: until every prompt has its first token, and then for each further one.
  double PromptSeconds() const;
  double SecondsPerToken() const;

  ModelJob job;
  std::vector<PlacedParameter> tensors;
  int64_t parameters = 0;
  // The first rank of each pipeline coordinate, which holds the largest shards.
  std::vector<RankSummary> ranks;
  std::vector<IdleSplit> idle_splits;
  bool fits = false;
  double step_seconds = 0;
  // The FLOPs that the model needs, so without recomputation, over what all devices could do.
  double utilisation = 0;
};

// Runs the job dry. `inspect`, if set, is shown the whole trace.
JobPlan MakePlan(const ModelJob& job, const Cluster& cluster,
                 const std::function<void(const Trace&, const Forecast&)>& inspect = nullptr);

}  // namespace weft::internal
