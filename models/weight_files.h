#pragma once

#include <string>

#include "weft/models/model_config.h"

namespace weft {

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
