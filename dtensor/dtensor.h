#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/comm/world.h"
#include "weft/kernels/tensor.h"
#include "weft/mesh/spec.h"

namespace weft {

namespace internal {

class Context;
class NameClaim;
class Node;

// An output of a node of the autograd graph.
struct Edge {
  std::shared_ptr<Node> node;
  int output = 0;
};

// What only parameters and an optimizer's state need.
struct TrainingState {
  struct Tie {
    std::string name;
    std::vector<DeviceMesh> earlier;  // Those of the copies in earlier stages.
  };

  // A leaf that needs no gradient for now keeps its gradient and its hooks here.
  std::shared_ptr<Node> frozen_leaf;
  // Tells a module's parameter from others that have its name.
  std::weak_ptr<const NameClaim> name;
  // Set if a pipeline gives this copy of a tied weight the same gradient as its other copies.
  std::optional<Tie> tie;
  // A passing copy of a parameter, to which a write would be lost.
  bool read_only = false;
  // A checkpoint may lack this tensor, which is then zero. It is not saved while it has no storage.
  bool zero_if_absent = false;
};

// What the handles to one DTensor share.
struct TensorState {
  // The shard is built in place by `make`, since moving it would copy its shape and strides.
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
  Tensor local;  // Undefined outside the mesh, and in a parameter that is not filled yet.
  Edge edge;     // Where its gradient goes, if it needs one.
  // If set, backward calls this for the value, and the graph does not keep the tensor alive.
  std::shared_ptr<const std::function<Tensor()>> reload;
  int64_t created;  // The context's next_node when it was made.
  int64_t writes = 0;
  std::unique_ptr<TrainingState> training;
};

}  // namespace internal

// A global tensor that lies on a mesh, as one rank sees it. Copies are handles to the same tensor,
// but no other tensor ever sees a write to it. Every rank of the mesh must make the same calls in
// the same order. A rank outside the mesh may make them too: it gets specs and no values.
// It may be used only by its rank, until Launch returns.
class DTensor {
 public:
  // No tensor: `defined()` is false.
  DTensor() = default;
  explicit DTensor(std::shared_ptr<internal::TensorState> state) : state_(std::move(state)) {}

  // Keeps this rank's part of `whole`, which must be the same on every rank. No traffic.
  static DTensor Distribute(World& world, const Tensor& whole, const DeviceMesh& mesh,
                            const Placements& placements);
  // Joins the ranks' shards into a tensor of the global `shape`. Throws if `local` is not this
  // rank's share of it. No traffic.
  static DTensor FromLocal(World& world, const Tensor& local, const DeviceMesh& mesh,
                           const Shape& shape, const Placements& placements);
  // The same, differentiably, from a tensor on a mesh of this rank alone, such as ToLocal gives.
  static DTensor FromLocal(const DTensor& local, const DeviceMesh& mesh, const Shape& shape,
                           const Placements& placements);

  bool defined() const { return state_ != nullptr; }
  const Spec& spec() const { return state().spec; }
  const DeviceMesh& mesh() const { return spec().mesh(); }
  const Placements& placements() const { return spec().placements(); }
  const Shape& shape() const { return spec().shape(); }
  int ndim() const { return spec().ndim(); }
  // A negative dim counts from the last.
  int64_t size(int dim) const { return shape()[NormalizeDim(dim, ndim(), "size")]; }
  DType dtype() const { return spec().dtype(); }
  World& world() const;

  // Whether this rank holds a shard, if only an empty one.
  bool has_local() const { return state().local.defined(); }
  // This rank's shard, for reading, and where it lies in the whole. They throw if it has none.
  const Tensor& local() const;
  Box box() const;

  // These read the global value, so they are collective.
  Tensor FullTensor() const;
  template <typename T>
  std::vector<T> ToVector() const {
    return FullTensor().ToVector<T>();
  }
  // Of a tensor with one element.
  template <typename T = double>
  T Item() const {
    return ReadItem(nullptr).as<T>();
  }
  // The same, but a dry run, which has no values, gets `placeholder`.
  template <typename T>
  T ItemOr(T placeholder) const {
    const Scalar fallback = placeholder;
    return ReadItem(&fallback).as<T>();
  }

  // The same value in another layout, differentiably. A rank receives only what it lacks.
  DTensor Redistribute(const Placements& placements) const;
  // Changes one axis. A Shard goes inside the axes that already cut its dim.
  DTensor Redistribute(std::string_view axis, const Placement& placement) const;
  // Collective over the ranks of both meshes.
  DTensor Redistribute(const DeviceMesh& mesh, const Placements& placements) const;
  // To a spec with the same shape and dtype; its device kind may differ.
  DTensor Redistribute(const Spec& spec) const;

  // The shard, differentiably, on a mesh of this rank alone. `grad_placements`, which are copied,
  // say what the ranks' local gradients amount to: the same Shard for a Shard, Replicate for a
  // Partial, and for a Replicate either Replicate (all ranks compute the same) or Partial.
  // LocalMap is the safer form.
  DTensor ToLocal(const Placements& grad_placements) const;

  // Makes this float tensor a leaf whose gradient Backward accumulates, or stops that. A leaf that
  // stops keeps its hooks and the gradient that it has.
  DTensor RequireGrad(bool required = true) const;
  bool requires_grad() const { return state().edge.node != nullptr; }
  // A leaf's gradient so far; undefined if there is none. It is Shard where the leaf is, Replicate
  // where the leaf is Partial, and Replicate or Partial where the leaf is Replicate.
  DTensor grad() const;
  // An undefined `grad` clears it.
  void SetGrad(const DTensor& grad) const;
  // The same value, cut off from the graph.
  DTensor Detach() const;
  // `hook` is called with this tensor's gradient, and may return another to replace it.
  void AddHook(std::function<DTensor(const DTensor&)> hook) const;
  // Adds to the gradient of every leaf that this depends on, and frees the graph. Without `grad`,
  // the tensor must have one element.
  void Backward(const DTensor& grad = {}) const;

  // For weft's own layers.
  internal::TensorState& state() const {
    if (state_ == nullptr) FailUndefined();
    return *state_;
  }
  std::weak_ptr<internal::TensorState> weak_state() const { return state_; }

 private:
  [[noreturn]] static void FailUndefined();
  Scalar ReadItem(const Scalar* placeholder) const;

  std::shared_ptr<internal::TensorState> state_;
};

// The spec and the global values. Collective: to print on one rank, format on all of them first.
std::string format_as(const DTensor& tensor);

}  // namespace weft
