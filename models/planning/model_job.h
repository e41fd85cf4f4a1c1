#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/comm/world.h"
#include "weft/mesh/spec.h"
#include "weft/models/job/job.h"
#include "weft/models/model_config.h"

namespace weft::internal {

// A trace grows with blocks times passes. A pass is a microbatch; a chunk of prompts or a decoding
// step counts as a quarter of one.
inline constexpr int64_t kMaxBlockPasses = 1 << 16;
// The size of pp times the number of ranks: each traced rank holds the meshes of all stages.
inline constexpr int64_t kMaxStageRanks = 1 << 24;
// Of one microbatch on one rank.
inline constexpr int64_t kMaxLocalTokens = 1 << 24;
inline constexpr int64_t kMaxPlannedPrompts = 1 << 18;

// The spans that RunJob puts around filling the weights, and around the work that is timed.
inline constexpr std::string_view kWeightsSpan = "weights", kStepSpan = "step";

// One step of `weft train`, or one `weft generate` for a batch of prompts that have
// options.sequence tokens each.
struct ModelJob : Job {
  int64_t BlockPasses() const;
  // Of the fullest rank's largest microbatch.
  int64_t LocalRows() const;

  ModelConfig config;
};

struct PlacedParameter {
  std::string name;
  Spec spec;
};

// Throws if the job cannot run, or is past the limits above.
void CheckJob(const ModelJob& job);

// Runs the job on one rank, really or dry, from random weights. Returns the parameters of all
// stages; a tied one is listed once.
std::vector<PlacedParameter> RunJob(World& world, const ModelJob& job);

}  // namespace weft::internal
