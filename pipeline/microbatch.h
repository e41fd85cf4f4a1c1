#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "weft/pipeline/values.h"

namespace weft {

// Tensors that stages read beside what they are sent, such as positions or lengths, by the index of
// the stage. Each lies on its stage's mesh, never travels, and may be left out by other ranks.
using StageInputs = std::map<int, Values>;

// Some rows of a batch. Dim 0 of the first input counts them.
struct Microbatch {
  // On the first stage's mesh. Other ranks may leave them out.
  Values inputs;
  // For the loss, on the last stage's mesh. Other ranks may leave them out.
  Values targets;
  // How many things its loss is the mean of. At 0, it has no loss and no gradient. If no microbatch
  // has one, they are weighed by rows, and CrossEntropy's mean is over the whole batch's labels.
  std::optional<double> weight;
  // A stage finds these after its other inputs, under their own names.
  StageInputs stage_inputs;
};

// Cuts dim 0 of every tensor into `count` runs of rows, larger ones first: 8 rows into 3, 3 and 2.
// A batch with fewer rows gives one microbatch for each. Placements are kept, so rows move between
// ranks if dim 0 is sharded. Every rank must call it with the same shapes.
std::vector<Microbatch> SplitBatch(const Values& inputs, const Values& targets, int count,
                                   const StageInputs& stage_inputs = {});

// For a mean over labels that is not CrossEntropy's: weighs each microbatch by how many of its
// labels, its only target, are not `ignore_index`. It reads values, so it is collective over the
// labels' mesh; a dry run counts all labels.
void WeighByTokens(std::span<Microbatch> microbatches, int64_t ignore_index = -100);

namespace internal {

// The number of rows of the first tensor, if there is one.
std::optional<int64_t> RowsOf(const Values& values);
// Empty if the stage has none.
Values OwnInputs(const StageInputs& inputs, int stage);

}  // namespace internal
}  // namespace weft
