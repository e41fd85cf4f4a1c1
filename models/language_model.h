#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/models/decoder/key_value_cache.h"
#include "weft/models/job/stage_builder.h"
#include "weft/models/model_config.h"
#include "weft/models/weight_files.h"

namespace weft {

// A decoder of any family: from i64 ids [batch, positions] to logits [batch, positions,
// vocabulary]. Its children() are "embedding", "blocks.0", "blocks.1", ... and "head". Each takes
// one tensor, and DecoderArguments if they are given, and returns one tensor, so a pipeline can cut
// anywhere. Every rank builds all of it:
//
//   LanguageModel model(ModelConfig::Load("distilbert/distilgpt2"));
//   BuildStages(world, job, model, model.Recipe());  // or Bind or BindStages, and Parallelize
//   model.LoadWeights(folder);                       // or Initialize
class LanguageModel : public nn::Sequential {
 public:
  explicit LanguageModel(ModelConfig config, DType dtype = DType::kF32);

  const ModelConfig& config() const { return config_; }
  std::span<const std::shared_ptr<nn::Module>> blocks() const {
    return std::span(children()).subspan(1, config_.blocks);
  }
  // A tied weight counts once.
  int64_t ParameterCount();

  // How BuildStages cuts, splits and recomputes it. The recipe must not outlive the model.
  ParallelRecipe Recipe() const;

  // These two place it by hand, on axes of any name. The first cuts the layers into runs of about
  // equal work, binds one to each mesh and returns them.
  std::vector<std::shared_ptr<nn::Sequential>> BindStages(World& world,
                                                          const std::vector<DeviceMesh>& meshes);
  // The second splits heads, MLPs and the vocabulary over one axis, of any size, and the logits
  // stay split. With `sequence_parallel`, what lies between the split products is split by
  // position.
  void Parallelize(std::string_view axis, bool sequence_parallel = false);

  // See weight_files.h.
  std::vector<FileTensor> FileTensors() { return ListFileTensors(*this, config_); }
  void CheckWeights(const std::string& folder) { CheckWeightFiles(*this, config_, folder); }
  void LoadWeights(const std::string& folder) { LoadWeightFiles(*this, config_, folder); }

 private:
  ModelConfig config_;
};

// Throws if Job::Check does, or if the job has more stages than this model has layers. It needs no
// ranks.
void CheckPlacement(const Job& job, const ModelConfig& config);

}  // namespace weft
