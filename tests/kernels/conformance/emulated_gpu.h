#pragma once

#include <cstring>
#include <type_traits>

#include "weft/kernels/grid/fused_attention.h"
#include "weft/kernels/grid/gemm.h"
#include "weft/kernels/grid/grid_loops.h"
#include "weft/tests/kernels/conformance/emulated_block.h"

namespace weft::testing {

// These compute what the libraries would, in plain loops, and check their rules.
void EmulateGemm(const kernels::Gemm& gemm);
void EmulateAttention(const kernels::FusedAttention& call);

// Runs any kernel as a GPU would, with its grids, blocks, barriers and BLAS arguments, but on CPU
// tensors. It is a Backend of grid/grid_loops.h.
class EmulatedGpu {
 public:
  template <typename Kernel>
  void Run(const Kernel& kernel) {
    kernels::GridLoops<EmulatedGpu>(*this).Run(kernel);
  }

  // Throws if a kernel met a bad index.
  void Synchronize() { kernels::ThrowIfFound(flag_); }

  int64_t launches() const { return launches_; }
  int64_t blas_calls() const { return blas_calls_; }
  int64_t attention_calls() const { return attention_calls_; }

  // There are so few blocks that every grid strides.
  static int max_blocks() { return 3; }

  template <typename Program>
  void Launch(const kernels::Grid& grid, const Program& program) {
    static_assert(std::is_trivially_copyable_v<Program> && sizeof(Program) <= 4096);
    RunBlocks(grid, Program::kUsesBarriers, program);
  }

  static void* Allocate(int64_t bytes) { return std::memset(new std::byte[bytes], 0xff, bytes); }
  static void Free(void* data) { delete[] static_cast<std::byte*>(data); }
  static void Upload(const void* host, void* to, int64_t bytes) { std::memcpy(to, host, bytes); }
  static void Download(const void* from, void* host, int64_t bytes) {
    std::memcpy(host, from, bytes);
  }
  static void Reach(const Tensor&) {}
  static void SortPairs(const kernels::SortablePairs& pairs);
  bool Multiply(const kernels::Gemm& gemm);
  bool Attend(const kernels::FusedAttention& call) {
    ++attention_calls_;
    EmulateAttention(call);
    return true;
  }
  kernels::BadIndex* bad_index() { return &flag_; }

 private:
  void RunBlocks(const kernels::Grid& grid, bool uses_barriers, EmulatedBlock::Program program);

  EmulatedBlock block_;
  kernels::BadIndex flag_;
  int64_t launches_ = 0;
  int64_t blas_calls_ = 0, attention_calls_ = 0;
};

}  // namespace weft::testing
