#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/dtensor/nn/module.h"
#include "weft/dtensor/parallel/parallelize.h"
#include "weft/models/model_config.h"

namespace weft::internal {

// The one decoder that runs every family's description: its embedding, blocks and head, each with
// its name. They read DecoderArguments, and know nothing of ranks or shards.
std::vector<std::pair<std::string, std::shared_ptr<nn::Module>>> DecoderLayers(
    const ModelConfig& config);

// Splits those layers' heads, MLPs and vocabulary. `residual` is the layout of the stream between
// the split products.
ParallelPlan DecoderPlan(const ModelConfig& config, const Placement& residual);

}  // namespace weft::internal
