#pragma once

#include "weft/dtensor/autograd/node.h"

// A leaf's gradient is the sum of its `grad` and its `grad_rows`. Code that gains from the rows
// asks for them here, and DTensor::grad makes them dense for all other code. Nothing here has
// traffic.
namespace weft::internal {

// Whether the tensor is a leaf with a gradient of either kind.
bool HasGradient(const DTensor& tensor);

// Returns the table's whole gradient as merged rows, or null if any of it is dense.
GradientRows* SparseGradientOf(const DTensor& table);

// Adds the rows that the table's leaf has to its dense gradient, and drops them.
void MakeGradientDense(const DTensor& table, Node& leaf);

}  // namespace weft::internal
