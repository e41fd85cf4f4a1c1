#pragma once

#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft::internal {

// From the gradients of a node's outputs, which are undefined where nothing used the output, to
// those of its wanted inputs. It runs with grad mode off. A split backward calls it twice, with
// different inputs wanted.
using BackwardFn = std::function<std::vector<DTensor>(const std::vector<bool>& wanted,
                                                      std::span<const DTensor> grads)>;

// Some rows of a table's gradient: i64 ids [n], and this rank's columns of their values,
// [n, columns], in the table's Widened dtype. Every rank has all rows, so nothing is pending.
struct GradientRows {
  Tensor ids, values;
  bool merged = false;  // Whether they are as kernels::MergeRows leaves them.
};

// One recorded computation, or a leaf.
class Node {
 public:
  struct Hook {
    int output;
    std::function<DTensor(const DTensor&)> call;
  };

  // Frees long chains without recursion.
  ~Node();

  bool is_leaf() const { return inputs.empty(); }

  std::string name;
  int64_t sequence = 0;
  int module = 0;            // In a traced run, the Tracer's name for the module that recorded it.
  std::vector<Edge> inputs;  // With no node for an input that needs no gradient.
  std::vector<Spec> outputs;
  BackwardFn backward;  // Null once it has run, unless it is reusable.
  // Optional, for a node with one output and one input that needs a gradient, the first. If that
  // input has a gradient already, from another node or an earlier pass, this may add to it in place
  // of `backward`, and says whether it did. All ranks must decide alike.
  std::function<bool(DTensor& sum, const DTensor& grad)> add_to_sum;
  // For each output, this may name the leaf that its gradient reaches with no change but a cast.
  // The node must then also run if it is given no gradient at all.
  std::vector<std::shared_ptr<Node>> leaves_behind;
  // In exact mode, a node that only moves its outputs names where each came from. Gradients go
  // straight there, so that a move that only some meshes make cannot regroup their sum.
  std::vector<std::pair<Node*, int>> origins;
  bool has_run = false;
  bool reusable = false;  // It saves nothing, so separate passes may all run through it.
  std::list<Hook> hooks;  // A list, since a hook may add another.

  // The rest belongs to a leaf, whose gradient accumulates in a layout that suits outputs[0].
  DTensor grad;
  // What sparse lookups have added to the gradient, apart from `grad`. See sparse_gradient.h.
  std::vector<GradientRows> grad_rows;
  bool looked_up_sparsely = false;  // Whether there has ever been such a lookup.
  // If set, this is called each time that a pass has added all of its share to `grad`.
  std::function<void()> on_accumulated;
  const TensorState* owner = nullptr;  // Only this tensor can freeze it; others may share the leaf.
  bool frozen = false;                 // Passes that reach it add nothing.
};

// The tensor's leaf, frozen or not. Null if it has never been one, or is the result of an op.
std::shared_ptr<Node> FindLeaf(const DTensor& tensor);

// Whether grad mode is on and one of `inputs` needs a gradient.
bool NeedsRecording(std::span<const DTensor> inputs);

// Makes the float tensors among `outputs`, which must be new, the results of a node.
void Record(std::string_view name, std::span<const DTensor> inputs,
            std::span<const DTensor> outputs, BackwardFn backward);

// The layout of a gradient that has nothing pending: Shard where `spec` is, and else Replicate.
inline Spec GradSpec(const Spec& spec) { return spec.Reduced(); }

// The same value as `tensor`. Its gradient is made `placement` on `axis` on the way back, which
// counts as asked for.
DTensor PinGrad(const DTensor& tensor, int axis, const Placement& placement);

}  // namespace weft::internal
