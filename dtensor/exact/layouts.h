#pragma once

#include <string_view>

#include "weft/dtensor/exact/axes.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/plan/propagation.h"

// The layouts that exact mode runs ops in, and how it moves tensors between them.
namespace weft::internal::exact {

// Returns `spec` with no float reduction pending, other than a sum on the RowAxes.
Spec Finished(const Context& context, const Spec& spec);

// Does the part of a Reshard that adds floats or starts a pending sum, and returns a tensor that an
// ordinary plan only has to move to `to`. Throws if that would mix the rows of a microbatch.
DTensor PrepareReshard(const DTensor& tensor, const Spec& to, std::string_view op);

// ReshardForOp for exact mode, which leaves nothing pending that the plan would. Throws if `input`
// is a parameter that is split as the rows are, since its shards would be taken for rows.
DTensor InputFor(std::string_view op, const DTensor& input, const Spec& planned);

// Returns the inputs of an op that has no exact form, with the elements of each result on one rank.
// Unless the op is linewise they are whole, so that its kernels see the same shapes on every mesh.
DTensors Unfolded(const OpPlan& plan, bool linewise, Inputs inputs);

// Finishes the result of an op that picks an element, on the axes that split the candidates.
DTensor FinishPick(const DTensor& picked, AxisSet axes);

// Returns the inputs of attention or its gradient with their heads split in place of their
// positions and groups. It returns nothing if there are no such splits.
DTensors SplitByHeads(Inputs inputs);

// Returns the tokens and the weights of ThroughExperts, placed so that each expert is on one rank
// of those that share a row, and each token too. That rank then has all the terms of their sums.
std::pair<DTensor, DTensors> PlaceForExperts(const DTensor& tokens, DTensors weights);

// Throws if `spec` is a sum over ranks of floats that `op` cannot see being computed.
void RefuseOwnSum(const Context& context, const Spec& spec, std::string_view op);

}  // namespace weft::internal::exact
