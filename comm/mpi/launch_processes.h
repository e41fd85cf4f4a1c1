#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "weft/comm/launch.h"

namespace weft::internal {

struct NcclApi;

// Implements Launch with MPI's processes as the ranks. Tensors travel in messages of at most
// `message_bytes`, which must be the same in all processes. In tests, `fake_nccl` takes the place
// of NCCL and carries CPU tensors.
void LaunchProcesses(const LaunchOptions& options, const std::function<void(World&)>& program,
                     int64_t message_bytes = 1 << 20, const NcclApi* fake_nccl = nullptr);

// Returns a text such as "Open MPI v5.0.11", without initialising MPI.
std::string MpiVersion();

}  // namespace weft::internal
