#pragma once

#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "weft/kernels/cuda/cuda_backend.h"

namespace weft::kernels {

// The Thread of grid/block_group.h.
struct CudaThread {
  __device__ int lane() const { return static_cast<int>(threadIdx.x); }
  __device__ int lanes() const { return static_cast<int>(blockDim.x); }
  __device__ int block() const { return static_cast<int>(blockIdx.x); }
  __device__ int blocks() const { return static_cast<int>(gridDim.x); }
  __device__ void Sync() const { __syncthreads(); }

  // For a whole warp CUB uses shuffles alone, so its storage is empty and need not be shared.
  template <typename T, typename Fn>
  __device__ T WarpReduce(T value, const Fn& fn) const {
    typename cub::WarpReduce<T>::TempStorage unused;
    static_assert(sizeof(unused) == 1);
    return cub::WarpReduce<T>(unused).Reduce(value, fn);
  }
  template <typename T>
  __device__ T WarpSum(T value) const {
    typename cub::WarpScan<T>::TempStorage unused;
    static_assert(sizeof(unused) == 1);
    T sum;
    cub::WarpScan<T>(unused).InclusiveSum(value, sum);
    return sum;
  }

  template <typename T>
  __device__ T* slots() const {
    return reinterpret_cast<T*>(slot_bytes);
  }
  __device__ std::byte* memory() const {
    extern __shared__ __align__(16) std::byte block_memory[];
    return block_memory;
  }

  std::byte* slot_bytes;
};

// As a grid constant, the program's arrays can be indexed without a copy for each thread.
template <typename Program>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    RunProgram(const __grid_constant__ Program program) {
  __shared__ __align__(16) std::byte slots[kMaxWarps * kSlotBytes];
  program(CudaThread{slots});
}

template <typename Program>
void CudaBackend::Launch(const Grid& grid, const Program& program) {
  LaunchKernel(reinterpret_cast<const void*>(&RunProgram<Program>), grid, &program);
}

}  // namespace weft::kernels
