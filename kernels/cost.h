#pragma once

#include <cstdint>
#include <string_view>

#include "weft/kernels/tensor.h"

namespace weft::kernels {

// Which of a cluster's rates a kernel's FLOPs run at.
enum class RateClass : uint8_t { kMatmul, kAttention };

// What a GPU runs for a kernel: its portable body, a body of weft's for GPUs, or a library.
enum class GpuBody : uint8_t { kPortable, kCuda, kCublasLt, kCudnn };

// Returns "portable", "cuda", "cublaslt" or "cudnn".
inline std::string_view format_as(GpuBody body) {
  constexpr std::string_view kNames[] = {"portable", "cuda", "cublaslt", "cudnn"};
  return kNames[static_cast<int>(body)];
}

// The work of one call of a kernel. A trace records it, and a dry run turns it into time: the
// longer of moving the bytes and computing the FLOPs.
struct Cost {
  DType dtype = DType::kF32;  // The dtype that a trace shows, and whose rate applies.
  int64_t bytes = 0;          // The least that the call must read and write.
  int64_t flops = 0;          // A kernel that is bound by memory may leave this at 0.
  RateClass rate = RateClass::kMatmul;
};

// Returns the bytes of the tensors' elements. A broadcast dim counts once, and an undefined tensor
// counts nothing.
inline int64_t BytesOf(const Tensor& tensor) {
  int64_t bytes = tensor.bytes();
  for (int dim = 0; bytes > 0 && dim < tensor.ndim(); ++dim) {
    if (tensor.strides()[dim] == 0) bytes /= tensor.size(dim);
  }
  return bytes;
}
template <typename... Rest>
int64_t BytesOf(const Tensor& first, const Tensor& second, const Rest&... rest) {
  return BytesOf(first) + BytesOf(second, rest...);
}

// Returns the cost of reading or writing each of the tensors once, in the dtype of the first.
template <typename... Rest>
Cost OnePassOver(const Tensor& first, const Rest&... rest) {
  return {.dtype = first.dtype(), .bytes = BytesOf(first, rest...)};
}

}  // namespace weft::kernels
