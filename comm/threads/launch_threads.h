#pragma once

#include <functional>

#include "weft/comm/launch.h"

namespace weft::internal {

class ThreadCoordinator;
struct NcclApi;

// Lets tests run the NCCL back end with no GPU.
struct FakeNccl {
  const NcclApi& api;
  // Gives a rank's CPU device streams and events. It is called on the rank's thread. If it is
  // not set, the fake serves the CUDA device and not the CPU.
  std::function<std::shared_ptr<Device>(std::shared_ptr<Device>, ThreadCoordinator&, int rank)>
      add_streams;
};

// Implements Launch with the ranks as threads of this process.
void LaunchThreads(const LaunchOptions& options, const std::function<void(World&)>& program,
                   const FakeNccl* fake_nccl = nullptr);

}  // namespace weft::internal
