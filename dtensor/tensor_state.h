#pragma once

// What a DTensor's handles share. It is in a header only so that DTensor's accessors are inline.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/kernels/tensor.h"
#include "weft/mesh/spec.h"

namespace weft::internal {

class Context;
class NameClaim;
class Node;

// An output of a node of the autograd graph.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

// Gives backward a tensor's shard, so that the graph need not keep it.
struct Reload {
  std::function<Tensor()> load;
  bool of_parameter = false;  // Whether the tensor is a wrapper's copy of a parameter.
  int depth = 0;              // How many other loads may be nested in this one.
};

// The state that only parameters and an optimizer's tensors have.
struct TrainingState {
  struct Tie {
    std::string name;
    std::vector<DeviceMesh> earlier;  // The meshes of the copies in earlier stages.
  };
  struct KeptCopy {
    Spec spec;
    Tensor local;
    int64_t writes;  // Those that the parameter had when it was copied.
  };

  // While a leaf is frozen, this keeps its gradient and its hooks.
  std::shared_ptr<Node> frozen_leaf;
  // This tells a module's parameter from other parameters that have the same name.
  std::weak_ptr<const NameClaim> name;
  // This is set if a pipeline gives this copy of a tied weight the same gradient as its other
  // copies.
  std::optional<Tie> tie;
  // This is the parameter in its compute layout, if its layouts keep that. A write frees it.
  std::optional<KeptCopy> kept_copy;
  // This marks a temporary copy of a parameter, since a write to it would be lost.
  bool read_only = false;
  // A checkpoint may lack this tensor, which is then zero. It is not saved while it has no storage.
  bool zero_if_absent = false;
};

struct TensorState {
  // `make` returns the shard. It is a function so that the shard is built in place, because moving
  // a Tensor copies its shape and strides.
  template <typename Make>
  TensorState(Context* context, int64_t created, Spec spec, const Make& make)
      : context(context), spec(std::move(spec)), local(make()), created(created) {}

  TrainingState& EnsureTraining() {
    if (training == nullptr) training = std::make_unique<TrainingState>();
    return *training;
  }

  // Whatever changes the value calls this first.
  void BeginWrite();

  Context* context;
  Spec spec;
  // The shard is undefined outside the mesh, and in a parameter that is not filled yet.
  Tensor local;
  // The gradient goes along this edge. It has no node if the tensor needs no gradient.
  Edge edge;
  // If this is set, the graph keeps it in place of the shard.
  std::shared_ptr<const Reload> reload;
  int64_t created;  // This is the context's next_node at the time the tensor was made.
  int64_t writes = 0;
  std::unique_ptr<TrainingState> training;
};

}  // namespace weft::internal
