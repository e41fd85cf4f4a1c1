#include "weft/models/language_model.h"

#include "weft/base/error.h"
#include "weft/models/decoder/layers.h"

namespace weft {

LanguageModel::LanguageModel(ModelConfig config, DType dtype) : config_(std::move(config)) {
  for (auto& [name, layer] : internal::DecoderLayers(config_)) Append(name, std::move(layer));
  SetDType(dtype);
}

int64_t LanguageModel::ParameterCount() {
  int64_t count = 0;
  for (const FileTensor& tensor : FileTensors()) count += tensor.shape.product();
  return count;
}

ParallelRecipe LanguageModel::Recipe() const {
  ParallelRecipe recipe;
  recipe.tensor_parallel = [this](const Placement& residual) {
    return internal::DecoderPlan(config_, residual);
  };
  // A layer's work follows its weights, except that the embedding reads one row for a token.
  recipe.cost = [this](Module& layer) {
    return &layer == children().front().get() ? static_cast<double>(config_.width)
                                              : ParameterElements(layer);
  };
  for (const std::shared_ptr<Module>& block : blocks()) recipe.recomputed.push_back(block.get());
  return recipe;
}

std::vector<std::shared_ptr<nn::Sequential>> LanguageModel::BindStages(
    World& world, const std::vector<DeviceMesh>& meshes) {
  return Pipe::Balanced(world, *this, meshes, Recipe().cost).stages();
}

void LanguageModel::Parallelize(std::string_view axis, bool sequence_parallel) {
  weft::Parallelize(*this, axis, internal::DecoderPlan(config_, ResidualLayout(sequence_parallel)));
}

void CheckPlacement(const Job& job, const ModelConfig& config) {
  job.Check();
  const auto stages = std::ssize(job.StageMeshes());
  if (const int64_t layers = config.blocks + 2; stages > layers) {
    Fail(
        "the schedule {} on {} has {} stages, but the model has only {} layers: its embedding, {} "
        "blocks and its head",
        job.Schedule(), job.mesh, stages, layers, config.blocks);
  }
}

}  // namespace weft
