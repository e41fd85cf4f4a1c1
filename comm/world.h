#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/base/device_kind.h"
#include "weft/comm/communicator.h"
#include "weft/comm/host_channel.h"
#include "weft/kernels/device.h"

namespace weft {

class Tracer;

namespace internal {
class Backend;
}  // namespace internal

// What a rank's communicators have done so far. Groups of one rank do not count.
struct Traffic {
  int64_t collectives = 0;
  int64_t elements_received = 0;
  int64_t bytes_received = 0;
};

// One rank's view of a launch. Launch and DryRun make it, and only that rank's thread may use it.
class World {
 public:
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  uint64_t seed() const { return seed_; }
  // Whether the launch asked for the same bits on every mesh.
  bool exact() const { return exact_; }
  Tracer* tracer() const { return tracer_; }

  // Tensors are made on this kind of device unless another is asked for.
  DeviceKind default_device() const { return default_device_; }
  // In a dry run, this returns the meta device for every kind.
  Device& device(DeviceKind kind);
  Device& device() { return device(default_device_); }

  // Returns the communicator of these ranks, in this order, which must include the caller. The
  // first call is collective among them, and other ranks take no part.
  Communicator& group(std::span<const int> ranks, DeviceKind kind);
  // Returns the communicator of all ranks, on the default device.
  Communicator& all();

  HostChannel& host();
  // All-gathers a message over the host channel, in the order of `ranks`. Collective: each of
  // `ranks` must call it.
  std::vector<std::string> GatherMessages(std::span<const int> ranks, const std::string& message);

  // Collective over all ranks. Waits for the devices, and throws unless all ranks have issued
  // matching collectives. Call it before results are stored: a mismatch can finish with garbage.
  void Verify();

  const Traffic& traffic() const;

  // For weft's own layers: they keep their state here, and it is destroyed just before the devices.
  std::shared_ptr<void>& attachment() { return attachment_; }

 private:
  friend class internal::Backend;
  struct State;

  World(internal::Backend& backend, DeviceKind default_device, uint64_t seed, bool exact,
        Tracer* tracer);

  int rank_, size_;
  uint64_t seed_;
  bool exact_;
  DeviceKind default_device_;
  Tracer* tracer_;
  std::unique_ptr<State> state_;
  std::shared_ptr<void> attachment_;
};

}  // namespace weft
