#pragma once

#include <memory>

#include "weft/kernels/cpu/matmul_problem.h"
#include "weft/kernels/cpu/workers.h"

namespace weft::kernels {

// Matrix products through oneDNN, which compiles code for each new problem. The most recent
// problems are kept.
class OneDnnMatmul {
 public:
  OneDnnMatmul();
  ~OneDnnMatmul();

  // Returns false, having done nothing, if oneDNN has no fast code for this dtype and these
  // strides on this processor. No size is 0.
  bool Run(Workers& workers, const MatmulProblem& problem, const Tensor& a, const Tensor& b,
           const Tensor& bias, const Tensor& out);

 private:
  struct State;

  std::unique_ptr<State> state_;  // Made on first use.
};

}  // namespace weft::kernels
