#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "weft/dtensor/optim/optimizer.h"

namespace weft {

// The options of Muon. Those that it shares with OptimizerOptions mean the same.
struct MuonOptions {
  double rate = 1e-3;
  double momentum = 0.95;  // How much of the average gradient is kept in each step.
  bool nesterov = true;    // Whether the step looks ahead along that average.
  int iterations = 5;      // Of Newton and Schulz's method.
  // Scales a matrix's rate by 0.2 * sqrt(max(rows, columns)), so that AdamW's rates suit it.
  // Otherwise it is scaled by sqrt(max(1, rows / columns)).
  bool match_adamw = false;
  // What the iterations compute in. By default it is the state's dtype. PyTorch uses bf16, which is
  // faster on a GPU, but lets meshes differ by its rounding.
  std::optional<DType> dtype;
  // For each parameter of more than two dims, how many of them count the rows of its matrix.
  // nn::MatrixRowDims gives this for a model's Linear layers.
  std::map<std::string, int> row_dims;
  double weight_decay = 0.1;  // It is decoupled, as in AdamW.
  WeightDecayRule weight_decay_of;
  std::vector<ParameterGroup> groups;
};

// Steps along a matrix's average gradient, made nearly orthogonal. Its state is "momentum_buffer".
// It refuses parameters that are no matrices: give those, and the embedding and the head, to AdamW.
//
// A sharded matrix is never gathered. Its longer side is split, and each iteration all-reduces one
// square of its shorter side.
class Muon final : public CustomOptimizer {
 public:
  explicit Muon(const NamedTensors& parameters, const MuonOptions& options = {});

 private:
  void Update(ParameterUpdate& update) override;

  MuonOptions options_;
};

}  // namespace weft
