#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "weft/comm/backend.h"
#include "weft/comm/launch.h"

// The parts of a launch that all back ends share.
namespace weft::internal {

// The share of its host that a rank computes on.
struct RankResources {
  int threads = 1;
  // This is the rank's number among those on this host, which take the GPUs in turn.
  int local_rank = 0;
};

// Makes a rank's devices and keeps them, so that its back end can wait for them at the end.
class RankDevices {
 public:
  // `watchdog` is called, with the seconds waited, while the host waits for a device.
  RankDevices(const LaunchOptions& options, RankResources resources,
              std::function<void(double)> watchdog);
  ~RankDevices();

  std::shared_ptr<Device> Make(DeviceKind kind) { return Adopt(Create(kind)); }
  // A back end that wraps a device calls these two in place of Make.
  std::shared_ptr<Device> Create(DeviceKind kind) const;
  std::shared_ptr<Device> Adopt(std::shared_ptr<Device> device);
  void Synchronize();

 private:
  const LaunchOptions& options_;
  RankResources resources_;
  std::function<void(double)> watchdog_;
  std::vector<std::shared_ptr<Device>> devices_;
};

// Runs `program` in a new World over `backend`, and waits for the devices.
void RunRank(Backend& backend, RankDevices& devices, const LaunchOptions& options,
             const std::function<void(World&)>& program);

}  // namespace weft::internal
