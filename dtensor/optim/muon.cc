// This file uses only the public API, so it also shows how to write an optimizer.

#include "weft/dtensor/optim/muon.h"

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/dtensor/ops/ops.h"

namespace weft {
namespace {

Shape MatrixShape(const MuonOptions& options, const std::string& name, const Shape& shape) {
  const auto given = options.row_dims.find(name);
  const int dims = given != options.row_dims.end() ? given->second : shape.size() == 2 ? 1 : 0;
  if (dims < 1 || dims >= shape.size()) {
    Fail("Muon updates matrices, but {} is {}: give it to another optimizer, or to row_dims", name,
         shape);
  }
  return {shape.Slice(0, dims).product(), shape.Slice(dims, shape.size()).product()};
}

// Drives the singular values of `x`, which has no more rows than columns, towards 1.
DTensor Orthogonalized(DTensor x, int iterations) {
  constexpr double kLinear = 3.4445, kCubic = -4.7750, kQuintic = 2.0315, kLeastNorm = 1e-7;
  const Placements whole(x.mesh().ndim(), Replicate());
  x = x / Maximum(Norm(x).Redistribute(whole), kLeastNorm);
  for (int i = 0; i < iterations; ++i) {
    const DTensor gram = Matmul(x, Transpose(x, 0, 1)).Redistribute(whole);
    x = kLinear * x + Matmul(kCubic * gram + kQuintic * Matmul(gram, gram), x);
  }
  return x;
}

// Works on the matrix with its longer side split over the axes that split `direction`.
DTensor OrthogonalStep(const DTensor& direction, const Shape& matrix, int iterations) {
  const bool tall = matrix[0] > matrix[1];
  Placements by_column;
  for (const Placement& placement : direction.placements()) {
    by_column.push_back(placement.is_shard() ? Placement(Shard(1)) : Replicate());
  }
  const auto turned = [tall](const DTensor& x) { return tall ? Transpose(x, 0, 1) : x; };
  const DTensor wide = turned(Reshape(direction, matrix)).Redistribute(by_column);
  const DTensor step = turned(Orthogonalized(wide, iterations));
  return Reshape(step, direction.shape()).Redistribute(direction.placements());
}

}  // namespace

Muon::Muon(const NamedTensors& parameters, const MuonOptions& options)
    : CustomOptimizer(parameters,
                      {options.rate, options.weight_decay, options.weight_decay_of, options.groups},
                      {"momentum_buffer"}),
      options_(options) {
  if (!(options.momentum >= 0 && options.momentum < 1) || options.iterations < 0) {
    Fail("Muon needs a momentum from 0 to below 1 and 0 or more iterations, not {} and {}",
         options.momentum, options.iterations);
  }
  for (const auto& [name, parameter] : parameters) MatrixShape(options, name, parameter.shape());
}

void Muon::Update(ParameterUpdate& update) {
  const DTensor& grad = update.grad;
  const double momentum = options_.momentum;
  DTensor& average = update.state[0];
  average = momentum * average + (1 - momentum) * grad;
  const DTensor direction =
      options_.nesterov ? momentum * average + (1 - momentum) * grad : average;

  const Shape matrix = MatrixShape(options_, std::string(update.name), grad.shape());
  const DTensor step = OrthogonalStep(Cast(direction, options_.dtype.value_or(grad.dtype())),
                                      matrix, options_.iterations);
  const auto rows = static_cast<double>(matrix[0]), columns = static_cast<double>(matrix[1]);
  const double scale = options_.match_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                            : std::sqrt(std::max(1.0, rows / columns));
  update.parameter =
      Cast(update.parameter, grad.dtype()) * (1 - update.rate * update.weight_decay) -
      Cast(step, grad.dtype()) * (update.rate * scale);
}

}  // namespace weft
