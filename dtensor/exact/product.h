#pragma once

#include <string>
#include <string_view>

#include "weft/dtensor/op.h"

namespace weft::internal::exact {

// The factors of a product's tensors, with one letter for each dim.
struct Equation {
  std::string a, b, out;
};

// Returns the product of in[0] and in[1], plus the bias in[2] if there is one, with bits that do
// not depend on the mesh. The inputs must be split alike on the factors that they share. A row of
// in[0] gets the same bits whatever the other rows are. It is collective, and it refuses f64.
DTensor Multiply(std::string_view op, const Equation& equation, Inputs in, const Spec& out);

}  // namespace weft::internal::exact
