#pragma once

#include <functional>

#include "weft/kernels/device.h"

// CUDA graphs, for the layers above. Each function takes any kind of device.
namespace weft::internal {

// Returns a function that does the work of `step`. On a GPU, its first call runs the step, its
// second captures the step as a CUDA graph, and from then on a call only launches that graph.
//
// So the step must do the same work each time, and whatever changes must lie in tensors that stay
// where they are. It must not read values. A tensor that it leaves behind is refreshed by each
// call. If it communicates, all ranks must replay it together. A traced device is never captured,
// and nor is any if WEFT_CUDA_GRAPHS is 0.
std::function<void()> Replaying(Device& device, std::function<void()> step);

// Says that the device has collectives that need the host each time they run.
void ForbidGraphs(Device& device);

bool IsCapturing(Device& device);

// Ends a capture, and destroys the device's graphs. NCCL's abort would wait for them.
void DropGraphs(Device& device);

}  // namespace weft::internal
