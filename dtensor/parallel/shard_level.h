#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

// How much of a model's training state FullyShard splits. These are ZeRO's stages 1, 2 and 3. At
// every level the stored parameters, which the optimizer updates, are split like its state.
enum class ShardLevel : uint8_t {
  // A whole copy of each parameter is gathered once a step. Gradients stay whole, and are
  // reduce-scattered once a step.
  kOptimizer,
  // The same, but every backward pass reduce-scatters the gradients, so a rank holds only shards.
  kGradients,
  // A whole copy also lasts only while its block computes.
  kParameters,
};

// "optimizer", "gradients" or "parameters".
std::string_view format_as(ShardLevel level);
// Reads those names in any letter case, and throws for any other.
ShardLevel ParseShardLevel(std::string_view name);

}  // namespace weft
