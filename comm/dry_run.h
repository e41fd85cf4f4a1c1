#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/comm/world.h"
#include "weft/kernels/trace.h"

namespace weft {

struct DryRunOptions {
  // The size of the world.
  int ranks = 1;
  // The ranks that run. The first rank of a mesh holds the largest shards, so one is enough unless
  // there is a pipeline: then give the first rank of each stage, mesh.RanksAlong({pp}, first).
  std::vector<int> traced = {0};
  // The kind that specs name. No real device is used.
  DeviceKind device = DeviceKind::kCpu;
  uint64_t seed = 0;
  bool exact = false;
};

// Runs a program written for Launch with shapes and no values, and returns what the traced ranks
// would do, in their order. Collectives move nothing, and reading a value throws; see ItemOr. Host
// messages between traced ranks are real, and any other rank answers with what it was sent.
Trace DryRun(const DryRunOptions& options, const std::function<void(World&)>& program);

}  // namespace weft
