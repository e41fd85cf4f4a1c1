#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/dtensor/nn/module.h"
#include "weft/models/model_config.h"

// A decoder's weights in Hugging Face's files. `model` is a LanguageModel of this `config`.
namespace weft {

// A parameter as a Hugging Face file holds it: the same elements in the same order, under another
// name and shape. A tied head has no entry of its own, and a stack of experts has one for each.
struct FileTensor {
  std::string parameter;  // "blocks.0.attention.qkv.weight", which is [768,3,12,64].
  std::string name;       // "transformer.h.0.attn.c_attn.weight".
  Shape shape;            // [768,2304].
  // If this is set, the tensor is only that position of the parameter's dim 0.
  std::optional<int64_t> expert;
};

// In the order of Parameters(), with the names that transformers saves.
std::vector<FileTensor> ListFileTensors(nn::Module& model, const ModelConfig& config);

// Throws, naming the tensor, if the folder's safetensors files lack one of the model's, or hold one
// that is unknown, not float or of the wrong shape. The model need not be bound.
void CheckWeightFiles(nn::Module& model, const ModelConfig& config, const std::string& folder);

// Checks the files and then fills the parameters. Each rank reads only its boxes. No traffic.
void LoadWeightFiles(nn::Module& model, const ModelConfig& config, const std::string& folder);

// The config of the model that a folder's weights make. It is `config`, unless that ties the head
// to the embedding while the files hold a head with other values. As in transformers the head is
// then untied, in the config's `json` too.
ModelConfig ConfigForWeights(ModelConfig config, const std::string& folder);

namespace internal {
inline constexpr char kUntiedHeadNote[] =
    "the config ties the head to the embedding, but lm_head.weight has other values; as in "
    "transformers, the two are not tied";
}  // namespace internal

}  // namespace weft
