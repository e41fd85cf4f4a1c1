#pragma once

#include <cstdint>

#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/tensor.h"

namespace weft::kernels {

// Floats that pass through the stack at a time: enough to repay a call, few enough to stay in L1.
inline constexpr int64_t kBlock = 1024;
struct alignas(64) Block {
  float values[kBlock];
};

// Calls body(start, count) for the blocks of [begin, end).
template <typename Body>
void ForBlocks(int64_t begin, int64_t end, const Body& body) {
  for (; begin < end; begin += kBlock) body(begin, std::min(kBlock, end - begin));
}

// A tensor's elements, seen as arrays of f32: in place if they are that already, and otherwise
// through a buffer of the caller's. Positions and strides count elements.
class FloatArray {
 public:
  // The dtype must compute in f32, or be bool if the tensor is only written.
  FloatArray(const simd::Maps& maps, const Tensor& tensor)
      : maps_(maps), data_(tensor.data<std::byte>()), dtype_(tensor.dtype()) {}

  float* Read(int64_t at, int64_t n, float* buffer, int64_t stride = 1) const {
    if (InPlace(stride)) return Address(at);
    Gather(at, n, buffer, stride);
    return buffer;
  }

  // Where to compute the values for a Write.
  float* Target(int64_t at, float* buffer, int64_t stride = 1) const {
    return InPlace(stride) ? Address(at) : buffer;
  }

  void Write(int64_t at, int64_t n, const float* values, int64_t stride = 1) const {
    if (!InPlace(stride) || values != Address(at)) Scatter(at, n, values, stride);
  }

  // Copies a matrix to `out`, whose rows are contiguous and `out_row` apart.
  void ReadMatrix(int64_t at, int64_t rows, int64_t columns, int64_t row_stride,
                  int64_t column_stride, float* out, int64_t out_row) const;

 private:
  bool InPlace(int64_t stride) const { return dtype_ == DType::kF32 && stride == 1; }
  float* Address(int64_t at) const { return reinterpret_cast<float*>(data_) + at; }
  void Gather(int64_t at, int64_t n, float* out, int64_t stride) const;
  void Scatter(int64_t at, int64_t n, const float* values, int64_t stride) const;

  const simd::Maps& maps_;
  std::byte* data_;
  DType dtype_;
};

}  // namespace weft::kernels
