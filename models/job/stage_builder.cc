#include "weft/models/job/stage_builder.h"

#include "weft/base/error.h"
#include "weft/dtensor/parallel/fully_shard.h"

namespace weft {

Pipe BuildStages(World& world, const Job& job, nn::Sequential& model,
                 const ParallelRecipe& recipe) {
  job.Check();
  const TrainerOptions& options = job.options;
  const bool splits_layers = job.SizeOf(AxisRole::kTensor) > 1;
  if (splits_layers && !recipe.tensor_parallel) {
    Fail("mesh {} has an axis {}, but the model's recipe has no tensor-parallel plan", job.mesh,
         AxisRole::kTensor);
  }
  const DType stored = job.inference ? options.dtype : Widened(options.dtype);
  model.SetDType(stored);
  Pipe pipe = Pipe::Balanced(world, model, job.StageMeshes(), recipe.cost);
  if (splits_layers) {
    const Placement residual = ResidualLayout(options.sequence_parallel && !job.inference);
    Parallelize(model, format_as(AxisRole::kTensor), recipe.tensor_parallel(residual));
  }
  if (job.inference) return pipe;

  if (options.recompute) {
    for (nn::Module* module : recipe.recomputed) module->SetRecompute();
    if (recipe.recomputed.empty()) {
      for (const auto& layer : model.children()) layer->SetRecompute();
    }
  }
  for (const auto& stage : pipe.stages()) {
    if (job.SizeOf(AxisRole::kFullySharded) > 1) {
      FullyShard(*stage, format_as(AxisRole::kFullySharded), {.compute_dtype = options.dtype});
    } else if (options.dtype != stored) {
      MixedPrecision(*stage, options.dtype);
    }
  }
  return pipe;
}

}  // namespace weft
