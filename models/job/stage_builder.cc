#include "weft/models/job/stage_builder.h"

#include "weft/base/error.h"
#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/dtensor/parallel/fully_shard.h"

namespace weft {
namespace {

void PlaceExperts(const Job& job, nn::Module& model, const ParallelRecipe& recipe) {
  const std::vector<nn::MixtureOfExperts*> layers = nn::MixtureOfExperts::FindAll(model);
  if (job.SizeOf(AxisRole::kExpert) > 1) {
    const std::string_view axis = format_as(AxisRole::kExpert);
    for (nn::Module* layer : layers) Parallelize(*layer, axis, {{"", ExpertParallel()}});
    Parallelize(model, axis, recipe.expert_parallel);
  }
  if (job.inference || job.options.balance_loss == 0) return;
  for (nn::MixtureOfExperts* layer : layers) {
    layer->set_balance_weight(job.options.balance_loss / static_cast<double>(layers.size()));
  }
}

void SetRecomputation(const TrainerOptions& options, nn::Module& model,
                      std::vector<nn::Module*> modules) {
  if (modules.empty()) {
    for (const auto& layer : model.children()) modules.push_back(layer.get());
  }
  for (nn::Module* module : modules) {
    if (options.recompute) module->SetRecompute();
    if (options.selective_recompute) module->SetSelectiveRecompute();
  }
}

}  // namespace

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
  PlaceExperts(job, model, recipe);
  if (job.inference) return pipe;

  SetRecomputation(options, model, recipe.recomputed);
  const std::vector<std::string> shard_axes = job.ShardAxes();
  for (const auto& stage : pipe.stages()) {
    if (!shard_axes.empty()) {
      FullyShard(*stage, shard_axes,
                 {.compute_dtype = options.dtype,
                  .level = options.shard,
                  .keep_gathered = options.keep_gathered});
    } else if (options.dtype != stored) {
      MixedPrecision(*stage, options.dtype);
    }
  }
  return pipe;
}

}  // namespace weft
