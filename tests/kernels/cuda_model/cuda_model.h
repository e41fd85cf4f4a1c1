#pragma once

#include <functional>
#include <memory>

#include "weft/comm/launch.h"
#include "weft/kernels/cuda/runtime.h"
#include "weft/tests/kernels/conformance/emulated_block.h"
#include "weft/tests/kernels/cuda_model/stream_model.h"

namespace weft::testing {

struct CudaModelOptions {
  // These take weft's waits out, or break a library, so that tests can show that this is noticed.
  enum class Fault : uint8_t {
    kNone,
    kComputeNeverWaits,
    kCommunicationNeverWaits,
    kProductsDropTheirBias,
    kAttentionHasNoWindow,
    kAttentionRefusesHeadsOf64,
  };

  int gpus = 1;
  uint64_t seed = 0;
  Fault fault = Fault::kNone;
};

struct CudaModelCounts {
  int64_t kernels = 0;  // Those that the host launched or captured, and not a graph's replays.
  int64_t products = 0, attentions = 0, captures = 0, graph_launches = 0;
};

// While this lives, weft's CUDA device runs on a model of the CUDA runtime, and finds GPUs. Work
// runs only when a host waits for it, and then in any order that the events allow. New and freed
// memory is poisoned, and a call that breaks a rule of graph capture fails. Kernels run in the
// emulator. All CUDA devices must be gone before it is.
class CudaModel {
 public:
  explicit CudaModel(const CudaModelOptions& options = {});
  CudaModel(const CudaModel&) = delete;
  ~CudaModel();

  static CudaModelCounts counts();
  // Returns the bytes of GPU memory that have not been freed.
  static int64_t live_bytes();

  // The rest is for the models of kernels and libraries.
  static const CudaModelOptions& options();
  static void Enqueue(cudaStream_t stream, StreamWork work,
                      int64_t CudaModelCounts::* count = nullptr);
  static int CurrentGpu();
  static bool IsCommunicationStream(cudaStream_t stream, int gpu);
  static bool HasGraphs(int gpu);

 private:
  kernels::CudaRuntime real_;
};

// What the model's cudaLaunchKernel takes for a kernel.
struct ModelKernel {
  size_t argument_bytes;
  void (*run)(const void* argument, const kernels::Grid& grid, EmulatedBlock& block);
};

// These fill the rest of the runtime's table.
kernels::CublasLt ModelBlas();
std::unique_ptr<kernels::AttentionLibrary> ModelAttention(cudaStream_t stream);
void RunEmulatedKernel(kernels::CudaBackend& backend, std::string_view name, const void* kernel);

// Launches on threads with a modelled GPU each, and with the NCCL checker between them. A CudaModel
// with that many GPUs must be alive.
void LaunchOnCudaModel(LaunchOptions options, const std::function<void(World&)>& program);

}  // namespace weft::testing
