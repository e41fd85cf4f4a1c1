#include <algorithm>

#include "weft/models/decoder/layers.h"
#include "weft/models/families/family.h"

namespace weft::internal {

ParallelPlan DecoderPlan(const ModelConfig& config, const Placement& residual) {
  const ParallelStyle into_stream = RowWise({.output = residual});
  ParallelPlan plan = {{"embedding.tokens", into_stream}, {"head.out", LossParallel()}};
  // A pattern covers every block that has such a module, so it is listed once.
  const auto add = [&](std::string_view path, const ParallelStyle& style) {
    const std::string pattern = "blocks.*." + std::string(path);
    if (std::ranges::count(plan, pattern, &ParallelPlan::value_type::first) == 0) {
      plan.emplace_back(pattern, style);
    }
  };
  // Where several projections read one input, it is made whole once, before them all.
  const ParallelStyle whole_input = Layouts({Replicate()});
  for (const BlockDescription& block : FamilyOf(config).describe(config).blocks) {
    if (block.attention.fused) {
      add("attention.qkv", ColumnWise({.dim = 1}));
    } else {
      add("attention", whole_input);
      for (const char* path : {"attention.query", "attention.key", "attention.value"}) {
        add(path, ColumnWise());
      }
    }
    add("attention.out", into_stream);
    if (block.mlp.routed) {
      add("moe", ExpertTensorParallel(residual));
      continue;
    }
    if (block.mlp.gated) {
      add("mlp", whole_input);
      add("mlp.gate", ColumnWise());
    }
    add("mlp.up", ColumnWise());
    add("mlp.down", into_stream);
  }
  return plan;
}

}  // namespace weft::internal
