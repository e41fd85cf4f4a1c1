#include "weft/tests/support/devices.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdlib>

#include "weft/kernels/cuda_device.h"

namespace weft::testing {
namespace {

DeviceKind test_device = DeviceKind::kCpu;

}  // namespace

DeviceKind EachDevice() {
  const GpuInventory gpus = FindGpus();
  if (!gpus.names.empty()) return GENERATE(DeviceKind::kCpu, DeviceKind::kCuda);
  if (std::getenv("WEFT_REQUIRE_GPU") != nullptr)
    FAIL(gpus.why_none << ", and WEFT_REQUIRE_GPU is set");
  return DeviceKind::kCpu;
}

OnEachDevice::OnEachDevice() { test_device = EachDevice(); }
OnEachDevice::~OnEachDevice() { test_device = DeviceKind::kCpu; }

DeviceKind TestDevice() { return test_device; }

}  // namespace weft::testing
