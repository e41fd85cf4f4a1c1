#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "weft/dtensor/dtensor.h"

// Runs redistribution plans. Nothing here is recorded for backward unless it says so.
namespace weft::internal {

class RoutedStep;

// Returns `tensor` in the layout `to`. The result may be a view of its shard. A non-empty `op`
// makes this an implicit reshard on that op's behalf, which a StrictScope refuses and a trace
// notes.
DTensor Reshard(const DTensor& tensor, const Spec& to, std::string_view op = "");

// An implicit Reshard that is recorded for backward.
DTensor ReshardForOp(const DTensor& tensor, const Spec& to, std::string_view op);

// The steps of a Reshard, for a caller that is about to run them itself.
std::shared_ptr<const std::vector<RoutedStep>> ReshardSteps(Context& context, const Spec& from,
                                                            const Spec& to);

// Overwrites element i + shift of `target` with element i of `source`, wherever both exist. They
// have one dtype and as many dims, and are Partial on the same axes.
void Paste(const DTensor& source, const Dims& shift, const DTensor& target);

// Returns the elements of `tensor` in the mirror image of this rank's box, along the dims whose
// bits are set. They keep their order, and may be a view of the shard. Collective over the mesh.
Tensor MirroredShard(const DTensor& tensor, uint32_t dims);

// Gives every handle of `target` the value, and the place in the graph, of `value`, which has the
// same shape and dtype. The target keeps its spec. Throws if it is a leaf and grad mode is on.
void Assign(const DTensor& target, const DTensor& value, std::string_view op);

}  // namespace weft::internal
