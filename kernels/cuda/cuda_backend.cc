#include "weft/kernels/cuda/cuda_backend.h"

#include "weft/base/error.h"
#include "weft/kernels/cuda/blas.h"

namespace weft::kernels {
namespace {

// What a block keeps of its shared memory for its reductions.
constexpr int kStaticMemory = kMaxWarps * kSlotBytes;

int Attribute(cudaDeviceAttr attribute, int ordinal) {
  int value = 0;
  CheckCuda(cudaDeviceGetAttribute(&value, attribute, ordinal), "cudaDeviceGetAttribute");
  return value;
}

int Usable(int ordinal) {
  const int major = Attribute(cudaDevAttrComputeCapabilityMajor, ordinal);
  if (major < 8) {
    Fail("cannot use GPU {}: its compute capability is {}.{}, and weft needs 8.0", ordinal, major,
         Attribute(cudaDevAttrComputeCapabilityMinor, ordinal));
  }
  if (Attribute(cudaDevAttrMemoryPoolsSupported, ordinal) == 0) {
    Fail("cannot use GPU {}: its driver has no stream-ordered memory pools", ordinal);
  }
  return ordinal;
}

}  // namespace

CudaBackend::CudaBackend(const CudaOptions& options, std::function<void(const Tensor&)> reach)
    : streams_(Usable(options.ordinal), static_cast<cudaStream_t>(options.stream)),
      pool_(streams_),
      ring_(streams_),
      bad_index_(AllocatePinned(sizeof(BadIndex))),
      reach_(std::move(reach)),
      allow_tf32_(options.allow_tf32),
      // Several waves even of the smallest blocks, so that the last wave is a small part.
      max_blocks_(128 * Attribute(cudaDevAttrMultiProcessorCount, options.ordinal)),
      max_block_memory_(Attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, options.ordinal) -
                        kStaticMemory),
      workspace_(nullptr, {this}) {
  new (bad_index_.get()) BadIndex;
}

CudaBackend::~CudaBackend() {
  workspace_.reset();
  // Work in flight may still use the pinned memory. It waits for no peer: a launch ends or aborts
  // its collectives before it lets go of its devices.
  ReportCuda(cudaStreamSynchronize(streams_.compute()), "work on the GPU");
}

void CudaBackend::LaunchKernel(const void* kernel, const Grid& grid, const void* argument) {
  constexpr int kWithoutAsking = (48 << 10) - kStaticMemory;
  if (grid.memory_bytes > max_block_memory_) {
    Fail(
        "a kernel's tile, such as one head of attention, needs {} bytes of shared memory, and GPU "
        "{} has {}",
        grid.memory_bytes, streams_.ordinal(), max_block_memory_);
  }
  streams_.Bind();
  if (launched_.insert(kernel).second) streams_.AwaitBeforeLoading();
  if (grid.memory_bytes > kWithoutAsking) {
    // Always the most, since all ranks on this GPU share the setting.
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   max_block_memory_),
              "cudaFuncSetAttribute");
  }
  void* arguments[] = {const_cast<void*>(argument)};
  CheckCuda(cudaLaunchKernel(kernel, dim3(grid.blocks), dim3(grid.threads), arguments,
                             grid.memory_bytes, streams_.compute()),
            "launching a kernel");
}

bool CudaBackend::Multiply(const Gemm& gemm) {
  streams_.Bind();
  if (!blas_) {
    streams_.AwaitBeforeLoading();
    workspace_.reset(Allocate(Blas::kWorkspaceBytes));
    blas_ =
        std::make_unique<Blas>(CublasLt::Load(), allow_tf32_, streams_.compute(), workspace_.get());
  }
  if (!blas_->HasPlanned(gemm)) streams_.AwaitBeforeLoading();
  return blas_->Multiply(gemm);
}

}  // namespace weft::kernels
