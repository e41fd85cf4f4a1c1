#pragma once

#include <memory>
#include <span>

#include "weft/comm/world.h"

namespace weft::internal {

// A back end is one way of running ranks: threads, processes or a dry run. Each rank has one, which
// supplies its World with devices and communicators.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual HostChannel& host() = 0;

  // The World calls this once for each kind of device that the rank uses.
  virtual std::shared_ptr<Device> MakeDevice(DeviceKind kind) = 0;
  // Only the group's members call this, once for each ordered list of ranks and device.
  virtual std::unique_ptr<Communicator> MakeGroup(std::span<const int> ranks, Device& device) = 0;

  // Returns once the collectives that this rank has issued are known to match its peers'.
  virtual void VerifyCollectives() = 0;

  // The World must not outlive this back end. `tracer` may be null.
  World MakeWorld(DeviceKind default_device, uint64_t seed, bool exact, Tracer* tracer) {
    return {*this, default_device, seed, exact, tracer};
  }
};

}  // namespace weft::internal
