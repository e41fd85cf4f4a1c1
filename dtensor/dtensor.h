#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "weft/comm/world.h"
#include "weft/dtensor/tensor_state.h"
#include "weft/kernels/tensor.h"
#include "weft/mesh/spec.h"

namespace weft {

class DTensor;

namespace internal {
struct TensorHandles;
inline TensorState& StateOf(const DTensor& tensor);
}  // namespace internal

// A global tensor that lies on a mesh, as one rank sees it. Copies are handles to the same tensor,
// but no other tensor ever sees a write to it. Every rank of the mesh must make the same calls in
// the same order. A rank outside the mesh may make them too: it gets specs and no values.
// It may be used only by its rank, until Launch returns.
class DTensor {
 public:
  // Makes a handle to no tensor, for which `defined()` is false.
  DTensor() = default;

  // Keeps this rank's part of `whole`, which must be the same on every rank. Nothing is sent.
  static DTensor Distribute(World& world, const Tensor& whole, const DeviceMesh& mesh,
                            const Placements& placements);
  // Joins the ranks' shards into a tensor of the global `shape`. Throws if `local` is not this
  // rank's share of it. Nothing is sent.
  static DTensor FromLocal(World& world, const Tensor& local, const DeviceMesh& mesh,
                           const Shape& shape, const Placements& placements);
  // This form is differentiable. It takes a tensor on a mesh of this rank alone, as ToLocal gives.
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

  // Says whether this rank holds a shard. An empty shard counts.
  bool has_local() const { return state().local.defined(); }
  // These return this rank's shard, for reading, and its place in the whole. They throw if the rank
  // has no shard.
  const Tensor& local() const;
  Box box() const;

  // These read the global value, so they are collective.
  Tensor FullTensor() const;
  template <typename T>
  std::vector<T> ToVector() const {
    return FullTensor().ToVector<T>();
  }
  // Returns the value of a tensor with one element.
  template <typename T = double>
  T Item() const {
    return ReadItem(nullptr).as<T>();
  }
  // Works like Item, except that a dry run, which has no values, gets `placeholder`.
  template <typename T>
  T ItemOr(T placeholder) const {
    const Scalar fallback = placeholder;
    return ReadItem(&fallback).as<T>();
  }

  // Returns the same value in another layout, differentiably. A rank receives only what it lacks.
  DTensor Redistribute(const Placements& placements) const;
  // Changes one axis. A Shard goes inside the axes that already cut its dim.
  DTensor Redistribute(std::string_view axis, const Placement& placement) const;
  // Moves to another mesh. This is collective over the ranks of both meshes.
  DTensor Redistribute(const DeviceMesh& mesh, const Placements& placements) const;
  // The spec must have this tensor's shape and dtype, but its device kind may differ.
  DTensor Redistribute(const Spec& spec) const;

  // Returns the shard, differentiably, on a mesh of this rank alone. `grad_placements` say how the
  // ranks' local gradients make up the global one. A Shard takes the same Shard, and a Partial
  // takes Replicate. A Replicate takes Replicate if all ranks compute the same, and Partial
  // otherwise. LocalMap does this more safely.
  DTensor ToLocal(const Placements& grad_placements) const;

  // Makes this float tensor a leaf whose gradient Backward accumulates, or stops that. A leaf that
  // stops keeps its hooks and the gradient that it has.
  DTensor RequireGrad(bool required = true) const;
  bool requires_grad() const { return state().edge.node != nullptr; }
  // Returns a leaf's gradient so far, which is undefined if there is none. It is Shard where the
  // leaf is Shard, Replicate where the leaf is Partial, and Replicate or Partial where it is
  // Replicate.
  DTensor grad() const;
  // An undefined `grad` clears it.
  void SetGrad(const DTensor& grad) const;
  // Returns the same value, cut off from the graph.
  DTensor Detach() const;
  // `hook` is called with this tensor's gradient, and may return another to replace it.
  void AddHook(std::function<DTensor(const DTensor&)> hook) const;
  // Adds to the gradient of every leaf that this depends on, and frees the graph. Without `grad`,
  // the tensor must have one element.
  void Backward(const DTensor& grad = {}) const;

 private:
  friend struct internal::TensorHandles;
  friend internal::TensorState& internal::StateOf(const DTensor& tensor);

  internal::TensorState& state() const {
    if (state_ == nullptr) FailUndefined();
    return *state_;
  }
  [[noreturn]] static void FailUndefined();
  Scalar ReadItem(const Scalar* placeholder) const;

  std::shared_ptr<internal::TensorState> state_;
};

// Shows the spec and the global values. It is collective, so to print on one rank, format the
// tensor on all of them first.
std::string format_as(const DTensor& tensor);

inline internal::TensorState& internal::StateOf(const DTensor& tensor) { return tensor.state(); }

}  // namespace weft
