#include "weft/comm/run_rank.h"

#include <algorithm>

#include "weft/comm/stopwatch.h"
#include "weft/comm/tracing_backend.h"
#include "weft/kernels/cuda_device.h"

namespace weft::internal {

RankDevices::RankDevices(const LaunchOptions& options, RankResources resources,
                         std::function<void(double)> watchdog)
    : options_(options), resources_(resources), watchdog_(std::move(watchdog)) {}

RankDevices::~RankDevices() {
  // Tensors may keep a device alive after its launch, when the watchdog's owner is gone.
  for (const std::shared_ptr<Device>& device : devices_) device->SetWatchdog([](double) {});
}

std::shared_ptr<Device> RankDevices::Create(DeviceKind kind) const {
  if (kind == DeviceKind::kCpu) return MakeCpuDevice(resources_.threads);
  if (kind == DeviceKind::kMeta) return MakeMetaDevice();
  const int gpus = std::max(static_cast<int>(FindGpus().names.size()), 1);
  return MakeCudaDevice({.ordinal = resources_.local_rank % gpus,
                         .allow_tf32 = options_.allow_tf32,
                         .stream = options_.cuda_stream});
}

std::shared_ptr<Device> RankDevices::Adopt(std::shared_ptr<Device> device) {
  // A device reports wall time, which starts from 0 in each wait.
  device->SetWatchdog([this, running = DeadlineClock(), last = 0.0](double seconds) mutable {
    if (seconds < std::exchange(last, seconds)) running = DeadlineClock();
    watchdog_(std::min(seconds, running.seconds()));
  });
  return devices_.emplace_back(std::move(device));
}

void RankDevices::Synchronize() {
  for (const std::shared_ptr<Device>& device : devices_) device->Synchronize();
}

void RunRank(Backend& backend, RankDevices& devices, const LaunchOptions& options,
             const std::function<void(World&)>& program) {
  const auto run = [&](Backend& through, Tracer* tracer) {
    World world = through.MakeWorld(options.device, options.seed, options.exact, tracer);
    program(world);
    devices.Synchronize();
  };
  if (options.trace == nullptr) return run(backend, nullptr);
  Tracer tracer(backend.rank(), /*timed=*/true);
  {
    TracingBackend tracing(backend, tracer);
    run(tracing, &tracer);
  }
  CollectTraces(backend, std::move(tracer), *options.trace);
}

}  // namespace weft::internal
