#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft {

// Computes the experts that one rank holds. `rows` is [rows, width], sorted by expert, and `counts`
// says how many each expert has, as GroupedLinear takes them. `weights` are the parts of the given
// weights that belong to those experts. It returns a tensor of the shape and dtype of `rows`.
//
// All these tensors lie on a mesh of the axes that split neither the tokens nor the experts, such
// as that of tensor parallelism. The function must run the same ops on every rank, also with no
// rows or no experts, and must draw no random numbers.
using ExpertFunction = std::function<DTensor(
    const DTensor& rows, const std::vector<int64_t>& counts, const std::vector<DTensor>& weights)>;

// Sends each token to its experts, and returns the sum of their results times their gates. No token
// is dropped. `x` and the result are [tokens..., width]. `choices` holds k experts' numbers for
// each token, as [tokens..., k], and `gates` has the same shape. Dim 0 of each weight counts the
// experts.
//
// Where an axis splits both the tokens and the experts, tokens travel to their experts and back in
// an uneven all-to-all, which a StrictScope allows. Where an axis splits another dim of a weight
// and no tokens, the result is Partial. It is differentiable in x, the gates and the weights.
//
// It reads the counts from the device. A dry run assumes that all experts get as many tokens.
DTensor ThroughExperts(const DTensor& x, const DTensor& choices, const DTensor& gates,
                       const std::vector<DTensor>& weights, const ExpertFunction& experts);

}  // namespace weft
