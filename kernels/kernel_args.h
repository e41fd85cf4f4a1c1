#pragma once

#include <cstdint>

#include "weft/base/dtype.h"
#include "weft/base/shape.h"

// The plain values that kernels take beside tensors.
namespace weft::kernels {

// Whether arithmetic on this dtype is done in f32. The CPU's vector code takes only such dtypes.
constexpr bool ComputesInF32(DType dtype) { return Widened(dtype) == DType::kF32; }

enum class UnaryFn : uint8_t {
  // These take any dtype but bool.
  kNeg,
  kAbs,
  kSign,
  kRelu,
  // These take floats.
  kExp,
  kLog,
  kSqrt,
  kRsqrt,
  kTanh,
  kSigmoid,
  kSin,
  kCos,
  kGelu,
  kGeluTanh,
  kSilu,
};

enum class BinaryFn : uint8_t {
  // These take any dtype. On bool, add and maximum are "or", and mul and minimum are "and".
  // Integers wrap around. Maximum and minimum pass NaN on.
  kAdd,
  kSub,
  kMul,
  kMaximum,
  kMinimum,
  kPow,  // A negative integer power of an integer is 0, unless the base is 1 or -1.
  // This takes floats.
  kDiv,
  // These take floats, and compute f'(a) * b.
  kGeluGrad,
  kGeluTanhGrad,
  kSiluGrad,
  // These take any dtype, and give bool.
  kEq,
  kNe,
  kLt,
  kLe,
  kGt,
  kGe,
};

constexpr bool IsComparison(BinaryFn fn) { return fn >= BinaryFn::kEq; }

// Reducing no elements gives, in this order, 0, the lowest value (-inf for floats), the highest
// (inf), 0 and -inf.
enum class ReduceFn : uint8_t { kSum, kMax, kMin, kSumSquares, kLogSumExp };

// Which part of an indexed dim a shard holds. An index outside the shard reads zero and writes
// nothing. One outside [0, global_size) is an error that names it and `op`: at once on the CPU, at
// the next synchronisation on a GPU.
struct IndexRange {
  int64_t first = 0;
  int64_t global_size = 0;
  const char* op = "";
  int64_t lowest = 0;  // A kernel that gives -1 a meaning sets this, and so lets it pass.
};

// Where a shard lies in a stream of Philox numbers. Its element (i, j, ...) gets a value that
// depends only on `key` and on first + i * strides[0] + j * strides[1] + ...
struct RandomPlace {
  uint64_t key = 0;
  int64_t first = 0;
  Dims strides;
};

// Uniform numbers lie in [0, 1), also after rounding. Normal ones have mean 0 and variance 1.
enum class Distribution : uint8_t { kUniform, kNormal };

}  // namespace weft::kernels
