#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/dtensor/nn/module.h"

namespace weft {

// The mesh axis that a plan is applied on. Copies share one memory of the last input pinned.
class ParallelAxis {
 public:
  explicit ParallelAxis(std::string name);

  const std::string& name() const;

  // `tensor` as `placement` on this axis. On the way back its gradient is settled here, so that
  // nothing is left pending on this axis. A tensor whose mesh lacks the axis is returned as it is.
  DTensor Pin(const DTensor& tensor, const Placement& placement) const;
  // The same for a module's input. Modules that are given one replicated tensor in a row, as the
  // query, key and value layers are, share one reduction of its gradient. An input that had to be
  // gathered is not kept whole: backward gathers it again.
  DTensor PinInput(const DTensor& tensor, const Placement& placement) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

// Places a module's parameters on one axis, and pins the layouts at its edges.
using ParallelStyle = std::function<void(nn::Module& module, const ParallelAxis& axis)>;

struct SplitOptions {
  // Which of a Linear's output dims (column-wise) or input dims (row-wise) is split, from 0.
  int dim = 0;
  // The output's layout. By default it stays split after a column-wise layer, and is Replicate
  // after a row-wise one.
  std::optional<Placement> output;
};

// Splits a Linear's outputs, or the width of an Embedding or EmbeddingBag. The input is made
// Replicate.
ParallelStyle ColumnWise(const SplitOptions& options = {});
// Splits a Linear's inputs, or the rows of an Embedding or EmbeddingBag, and adds up the ranks'
// results.
ParallelStyle RowWise(const SplitOptions& options = {});
// Splits a MultiHeadAttention's heads of keys, with their queries, and adds the ranks' results into
// `output`.
ParallelStyle HeadParallel(const Placement& output = Replicate());
// For a norm or dropout: splits the input by position. The parameters stay whole, and their
// gradients are Partial.
ParallelStyle SequenceParallel(int position_dim = 1);
// For the last Linear: leaves the logits split by class. CrossEntropy and ArgMax then exchange a
// few numbers for each row and never gather them.
ParallelStyle LossParallel();
// Splits a MixtureOfExperts' experts. Split the tokens over the same axis, and they travel to their
// experts. Otherwise each rank computes its own experts for all tokens, and the results are added.
ParallelStyle ExpertParallel();
// Splits the hidden width of each expert of a MixtureOfExperts. The input is made Replicate, and
// the ranks' results are added into `output`.
ParallelStyle ExpertTensorParallel(const Placement& output = Replicate());
// Pins any module's inputs and outputs, in order. Empty entries, and tensors past the end of a
// list, are left alone.
ParallelStyle Layouts(std::vector<std::optional<Placement>> inputs,
                      std::vector<std::optional<Placement>> outputs = {});
// Places one of a module's own parameters or buffers.
ParallelStyle ParameterLayout(std::string name, Placement placement);

// Styles by the paths that they apply to: "blocks.*.mlp.up". A '*' stands for any characters but
// '.'. Paths count from the module given, which is itself "". A later style wraps an earlier one.
using ParallelPlan = std::vector<std::pair<std::string, ParallelStyle>>;

// Applies `plan` on one axis of the meshes that the modules are bound to, and leaves the other axes
// as they are. If a pattern matches nothing, it throws and changes nothing. Collective if
// parameters are filled.
void Parallelize(nn::Module& module, std::string_view axis, const ParallelPlan& plan);
// The same, with the axis given as a one-axis slice of the module's mesh.
void Parallelize(nn::Module& module, const DeviceMesh& slice, const ParallelPlan& plan);

}  // namespace weft
