#pragma once

#include <functional>

#include "weft/dtensor/dtensor.h"

namespace weft::internal {

// How much of a tensor of labels counts in a mean loss: a float scalar, which may be Partial.
using LabelCount = std::function<DTensor(const DTensor& labels)>;

// Chooses what a mean over labels is divided by, when the labels are only part of a batch.
class MeanDivisors {
 public:
  virtual ~MeanDivisors() = default;

  // A replicated scalar to use in place of count(labels).
  virtual DTensor Divisor(const DTensor& labels, const LabelCount& count) = 0;
  // Told whenever `part` is cut from integers, which may be labels.
  virtual void OnSlice(const DTensor& whole, const DTensor& part, int dim, int64_t start,
                       int64_t step) = 0;
};

}  // namespace weft::internal
