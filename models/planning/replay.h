#pragma once

#include <cstdint>
#include <span>

#include "weft/models/planning/model_job.h"
#include "weft/trace/cluster.h"

// A quick stand-in for the dry run of a training job, good enough to put candidates in order: the
// layers are traced once, and replayed for every block, microbatch and schedule.
namespace weft::internal {

// On the first rank of a stage.
struct LayerCost {
  // Adds `times` such layers.
  LayerCost& Add(const LayerCost& other, double times);

  double forward = 0, backward = 0;  // Seconds, for one microbatch.
  double once = 0;                   // Seconds, for the step: reductions and the optimizer.
  double state = 0, gradients = 0;   // Bytes.
  double kept = 0;                   // Bytes, from a microbatch's forward pass to its backward.
};

struct LayerCosts {
  LayerCost embedding, block, head;
  double working_bytes = 0;  // What a pass needs on top.
};

// Dry runs of the job's first stage mesh and microbatch size, with one block and with two. The
// result serves every schedule.
LayerCosts TraceLayers(const ModelJob& job, const Cluster& cluster);

struct Estimate {
  double seconds = 0, peak_bytes = 0;
};

// `cuts` are the model's StageCuts for the job's schedule.
Estimate Replay(const ModelJob& job, const Cluster& cluster, const LayerCosts& layers,
                std::span<const int> cuts);

}  // namespace weft::internal
