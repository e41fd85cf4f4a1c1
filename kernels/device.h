#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "weft/base/device_kind.h"
#include "weft/kernels/kernel_call.h"

namespace weft {

namespace internal {
// Calls Device::Allocate, for Tensor and for the devices that wrap another.
inline Storage* AllocateStorage(Device& device, int64_t bytes);
}  // namespace internal

// The bytes that tensors asked for. The allocator's rounding and its cache are not counted.
struct MemoryStats {
  int64_t live_bytes = 0;
  int64_t peak_bytes = 0;
};

// Kernels and allocation are ordered on the compute stream, collectives on the other.
enum class Stream : uint8_t { kCompute, kCommunication };

// A point in a stream. It is null on a device whose kernels have finished when they return.
using Event = std::shared_ptr<void>;

// One rank's handle on a processor: its allocator, streams and kernels. Several ranks may share a
// GPU, each through a Device of its own. Only that rank's thread may call it.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceKind kind() const = 0;
  // Returns the GPU's number, or 0 for the other kinds.
  virtual int ordinal() const = 0;

  // Runs a kernel (see kernel.h) on the compute stream, as in `device.Run(MyKernel{x, out})`. The
  // meta device runs nothing, and a traced run records the kernel's name and cost.
  virtual void Run(const KernelCall& call) = 0;

  virtual MemoryStats memory() const = 0;
  // Lowers the peak to the bytes that are live now.
  virtual void ResetPeak() = 0;

  // These are ordered on the compute stream. The host memory may be reused, or read, on return.
  virtual void Upload(const void* host, void* device, int64_t bytes) = 0;
  virtual void Download(const void* device, void* host, int64_t bytes) = 0;

  virtual Event Record(Stream stream) = 0;
  // Later work on `stream` runs after `event`, which another Device of this kind may have made.
  virtual void WaitOn(Stream stream, const Event& event) = 0;
  virtual bool Reached(const Event& event) = 0;
  // Returns the cudaStream_t, or null if the device is not a GPU.
  virtual void* native(Stream stream) = 0;

  // Waits for the compute stream. Throws if a kernel met a bad index, naming the index.
  virtual void Synchronize() = 0;
  // `poll` is called again and again while the host waits for the device, and ends the wait by
  // throwing. It is given the seconds waited so far.
  virtual void SetWatchdog(std::function<void(double)> poll) = 0;

 private:
  friend internal::Storage* internal::AllocateStorage(Device& device, int64_t bytes);

  // Returns a block that is at least 64-byte aligned and has one reference. If there is no room, it
  // throws an error that gives the size.
  virtual internal::Storage* Allocate(int64_t bytes) = 0;
};

inline internal::Storage* internal::AllocateStorage(Device& device, int64_t bytes) {
  return device.Allocate(bytes);
}

// A CPU device whose kernels use `threads` threads, the caller's among them.
std::shared_ptr<Device> MakeCpuDevice(int threads = 1);

// A device that keeps count of memory and computes nothing.
std::shared_ptr<Device> MakeMetaDevice();

}  // namespace weft
