#pragma once

#include <functional>
#include <vector>

#include "weft/dtensor/parallel/parallelize.h"
#include "weft/models/job/job.h"
#include "weft/pipeline/pipe.h"

namespace weft {

// The layout on tp of the stream between a model's split products, [batch, positions, width].
inline Placement ResidualLayout(bool sequence_parallel) {
  return sequence_parallel ? Placement(Shard(1)) : Replicate();
}

// What BuildStages cannot tell from a model's modules.
struct ParallelRecipe {
  // The plan for the tp axis, which a job with one needs. It is given the ResidualLayout.
  std::function<ParallelPlan(const Placement& residual)> tensor_parallel;
  // A layer's share of the work, as for Pipe::Balanced. By default it is its number of parameters.
  std::function<double(nn::Module&)> cost;
  // The modules that recomputation runs again. By default they are the model's children.
  std::vector<nn::Module*> recomputed;
  // The plan for the ep axis, for experts of your own. Every MixtureOfExperts is split without it.
  ParallelPlan expert_parallel;
};

// Places a sequence of modules as `job` says: it cuts them into stages, binds those, and applies
// tensor and expert parallelism, recomputation, sharding and dtypes. Fill the parameters
// afterwards, so that no rank ever holds more than its share. Collective over the job's mesh.
Pipe BuildStages(World& world, const Job& job, nn::Sequential& model,
                 const ParallelRecipe& recipe = {});

}  // namespace weft
