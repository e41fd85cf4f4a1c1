#include "weft/kernels/cuda/cuda_backend.h"

#include "weft/base/error.h"
#include "weft/kernels/cuda/blas.h"
#include "weft/kernels/cuda/runtime.h"

namespace weft::kernels {
namespace {

// What a block keeps of its shared memory for its reductions.
constexpr int kStaticMemory = kMaxWarps * kSlotBytes;

int Attribute(cudaDeviceAttr attribute, int ordinal) {
  int value = 0;
  CheckCuda(Cuda().DeviceGetAttribute(&value, attribute, ordinal), "cudaDeviceGetAttribute");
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

CudaBackend::CudaBackend(const CudaOptions& options, std::function<void(const Tensor&)> reach,
                         std::function<void(const LibraryUse&)> check)
    : streams_(Usable(options.ordinal), options.stream),
      pool_(streams_),
      ring_(streams_),
      graphs_(streams_, pool_, ring_),
      bad_index_(AllocatePinned(sizeof(BadIndex))),
      reach_(std::move(reach)),
      check_(std::move(check)),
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
  ReportCuda(Cuda().StreamSynchronize(streams_.compute()), "work on the GPU");
}

void CudaBackend::Run(const KernelCall& call) {
  if (Cuda().run_kernel != nullptr) return Cuda().run_kernel(*this, call.name(), call.kernel_);
  call.type_->run_on_cuda(*this, call.kernel_);
}

void CudaBackend::Synchronize() {
  streams_.AwaitCompute();
  ThrowIfFound(*bad_index());
}

void CudaBackend::Download(const void* device, void* host, int64_t bytes) {
  // A copy to ordinary memory blocks, so what it would wait for is awaited first, under the
  // watchdog. This also keeps values that came from a bad index from being read.
  Synchronize();
  if (bytes == 0) return;
  CheckCuda(Cuda().MemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, streams_.compute()),
            "copying from the GPU");
  CheckCuda(Cuda().StreamSynchronize(streams_.compute()), "copying from the GPU");
}

// The check makes the same kind of call, so the kind is marked first. If the library refuses that
// call, the check has compared the portable body with itself, and shows nothing.
bool CudaBackend::Trusts(const LibraryUse& use) {
  if (const auto known = verdicts_.find(use); known != verdicts_.end()) {
    return known->second != Verdict::kRefused;
  }
  if (streams_.capturing()) return false;
  Verdict& verdict = verdicts_[use] = Verdict::kNotRunYet;
  try {
    check_(use);
  } catch (...) {
    verdicts_.erase(use);
    throw;
  }
  if (verdict == Verdict::kRan) return true;
  verdict = Verdict::kRefused;
  fmt::print(stderr, "weft: {} refused its self-check, so weft's slower kernel runs\n", use);
  return false;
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
    CheckCuda(Cuda().FuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      max_block_memory_),
              "cudaFuncSetAttribute");
  }
  void* arguments[] = {const_cast<void*>(argument)};
  CheckCuda(Cuda().LaunchKernel(kernel, dim3(grid.blocks), dim3(grid.threads), arguments,
                                grid.memory_bytes, streams_.compute()),
            "launching a kernel");
}

bool CudaBackend::Multiply(const Gemm& gemm) {
  streams_.Bind();
  if (!blas_) {
    streams_.AwaitBeforeLoading();
    workspace_.reset(Allocate(Blas::kWorkspaceBytes));
    blas_ = std::make_unique<Blas>(Cuda().load_blas(), allow_tf32_, streams_.compute(),
                                   workspace_.get());
  }
  const LibraryUse use = LibraryUse::Of(gemm);
  if (!Trusts(use)) return false;
  if (!blas_->HasPlanned(gemm)) streams_.AwaitBeforeLoading();
  if (!blas_->Multiply(gemm)) return false;
  verdicts_[use] = Verdict::kRan;
  return true;
}

bool CudaBackend::Attend(const FusedAttention& call) {
  streams_.Bind();
  if (!attention_) {
    streams_.AwaitBeforeLoading();
    attention_ = Cuda().load_attention(streams_.compute());
  }
  AttentionLibrary* const library = attention_->get();
  const LibraryUse use = LibraryUse::Of(call.shape);
  if (library == nullptr || !Trusts(use)) return false;
  if (!library->HasPlanned(call.shape)) streams_.AwaitBeforeLoading();
  const std::optional<int64_t> bytes = library->Plan(call.shape);
  if (!bytes) return false;
  const GridLoops<CudaBackend>::Buffer<void> workspace(Allocate(*bytes), {this});
  library->Run(call, workspace.get());
  verdicts_[use] = Verdict::kRan;
  return true;
}

}  // namespace weft::kernels
