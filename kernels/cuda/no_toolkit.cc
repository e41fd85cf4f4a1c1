// What stands in for the CUDA device in a build without the CUDA toolkit.

#include "weft/base/error.h"
#include "weft/kernels/cuda/graphs.h"
#include "weft/kernels/cuda/library_checks.h"
#include "weft/kernels/cuda/peer_access.h"
#include "weft/kernels/cuda_device.h"

namespace weft {

GpuInventory FindGpus() { return {.why_none = "weft was built without the CUDA toolkit"}; }

std::shared_ptr<Device> MakeCudaDevice(const CudaOptions& options) {
  Fail("cannot use GPU {}: {}", options.ordinal, FindGpus().why_none);
}

void internal::OfferMemory(Device& /*gpu*/, int /*ordinal*/) {}

bool kernels::TrustsLibrary(Device& /*gpu*/, const LibraryUse& /*use*/) { return false; }

std::function<void()> internal::Replaying(Device& /*device*/, std::function<void()> step) {
  return step;
}
void internal::ForbidGraphs(Device& /*device*/) {}
bool internal::IsCapturing(Device& /*device*/) { return false; }
void internal::DropGraphs(Device& /*device*/) {}

}  // namespace weft
