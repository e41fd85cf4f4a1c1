#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "weft/models/planning/model_job.h"

namespace weft::internal {

// A split that leaves some ranks with nothing to work on.
struct IdleSplit {
  std::string what, axes;
  int64_t size = 0;         // Of the dim that is split.
  int idle = 0, ranks = 0;  // Along those axes.
};

// Splits of a microbatch's rows, and tensor-parallel splits of parameters: the first of each size.
// An empty FSDP shard idles nobody, since it is gathered before use.
std::vector<IdleSplit> FindIdleSplits(const ModelJob& job,
                                      std::span<const PlacedParameter> parameters);

}  // namespace weft::internal
