#pragma once

#include "weft/base/device_kind.h"

namespace weft::testing {

// Runs the rest of the test case once on the CPU, and once on a GPU if there is one.
DeviceKind EachDevice();

// This does the same for a test case whose launches are made by helpers, which ask TestDevice.
// tools/gpu/run finds such test cases by their tag, which must be [devices].
class OnEachDevice {
 public:
  OnEachDevice();
  OnEachDevice(const OnEachDevice&) = delete;
  ~OnEachDevice();
};

// Returns the CPU, unless an OnEachDevice has come to the GPU.
DeviceKind TestDevice();

}  // namespace weft::testing
