#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "weft/comm/launch.h"

namespace weft::internal {

struct NcclApi;

// Launch, with MPI's processes as the ranks. Tensors travel in messages of at most
// `message_bytes`, which must be the same in all processes. For tests, `stand_in` takes the
// place of NCCL and carries CPU tensors.
void LaunchProcesses(const LaunchOptions& options, const std::function<void(World&)>& program,
                     int64_t message_bytes = 1 << 20, const NcclApi* stand_in = nullptr);

// "Open MPI v5.0.11". Does not initialise MPI.
std::string MpiVersion();

}  // namespace weft::internal
