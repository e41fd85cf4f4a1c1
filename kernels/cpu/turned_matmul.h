#pragma once

#include "weft/kernels/cpu/matmul_problem.h"
#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/cpu/workers.h"

namespace weft::kernels {

// Multiplies a few dozen rows, such as a batch of decoded tokens, by one matrix whose columns are
// contiguous, as a Linear's are. It computes the transpose of the result, so the vectors run along
// the rows of a, and b is read once where it lies. It does not accumulate, and does not take f64.
void TurnedMatmul(const simd::Maps& maps, const simd::Products& products, Workers& workers,
                  const MatmulProblem& problem, const Tensor& a, const Tensor& b,
                  const Tensor& bias, const Tensor& out);

}  // namespace weft::kernels
