#include "weft/models/language_model.h"

#include "weft/base/error.h"
#include "weft/dtensor/nn/mixture_of_experts.h"
#include "weft/models/decoder/layers.h"

namespace weft {
namespace {

// The elements of the experts that a token does not go to.
double IdleExpertElements(nn::Module& root) {
  int64_t elements = 0;
  for (nn::MixtureOfExperts* layer : nn::MixtureOfExperts::FindAll(root)) {
    elements += 3 * layer->up().shape().Without(0).product() * (layer->experts() - layer->top_k());
  }
  return static_cast<double>(elements);
}

}  // namespace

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
  // A layer's work follows the weights that a token meets, except that the embedding reads one row
  // for a token.
  recipe.cost = [this](Module& layer) {
    return &layer == children().front().get()
               ? static_cast<double>(config_.width)
               : ParameterElements(layer) - IdleExpertElements(layer);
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
