#pragma once

#include "weft/kernels/cpu/matmul_problem.h"
#include "weft/kernels/cpu/simd/routines.h"
#include "weft/kernels/cpu/workers.h"

namespace weft::kernels {

// Matmul for any float dtype and strides, on blocks copied into cache. No size is 0.
void BlockedMatmul(const simd::Maps& maps, const simd::Products& products, Workers& workers,
                   const MatmulProblem& problem, const Tensor& a, const Tensor& b,
                   const Tensor& bias, const Tensor& out);

}  // namespace weft::kernels
