// The ops that find elements by their order: Max, Min, ArgMax, ArgMin, TopK and Sort.

#include <algorithm>
#include <limits>

#include "weft/base/error.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/reductions.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/builtin/sort.h"

namespace weft {
namespace {

using internal::CheckDim;
using internal::Only;
using internal::PlacesPerShard;
using internal::ReducedDims;
using internal::Settled;
using internal::Unsplit;

constexpr int64_t kNoPosition = std::numeric_limits<int64_t>::max();

// Returns the rule of an op that gives `count` of the elements along `dim`, and their positions.
Rule PickRule(const Spec& x, int dim, int64_t count) {
  const std::string factors = Rule::Factors(x.ndim());
  const std::string picked = std::string(factors).replace(dim, 1, "_");
  const Shape shape = x.shape().With(dim, count);
  return Rule({factors}, std::vector{picked, picked})
      .OutputShape(shape, 0)
      .OutputShape(shape, 1)
      .OutputDType(DType::kI64, 1);
}

std::string FactorOf(int dim) { return Rule::Factors(dim + 1).substr(dim); }

DTensor PickGrad(const GradCall& call, int dim) {
  const Spec& x = call.in_spec(0);
  const DTensor dy = ReducedDims::Of(Only(dim), true).Against(x, call.dy());
  return ScatterAdd(internal::ZeroGrad(dy, x), dim, call.out(1), dy);
}

// Finds the largest or smallest value along `dim`, and its first position. The dim is kept, with
// size 1.
struct FindOp {
  std::string_view called;
  int dim;
  bool largest;

  static constexpr bool kLinewise = true;
  std::string_view name() const { return called; }

  Rule MakeRule(Specs in) const {
    if (in[0].shape()[dim] == 0) Fail("dim {} is empty", dim);
    return PickRule(in[0], dim, 1).Decomposes(FactorOf(dim));
  }

  void FindIn(const Tensor& x, int64_t first, const Tensor& values, const Tensor& indices) const {
    const Tensor rows = internal::AroundDim(x, dim);
    const Shape shape = {rows.size(0), rows.size(2)};
    values.device().Run(
        kernels::ArgReduce{largest ? kernels::ReduceFn::kMax : kernels::ReduceFn::kMin, rows, first,
                           values.Reshape(shape), indices.Reshape(shape)});
  }

  void Run(const Shards& shards) const { FindIn(shards.in(0), 0, shards.out(0), shards.out(1)); }

  // Each shard offers its own extreme as a candidate, and the first candidate that equals the best
  // wins.
  DTensors Decompose(Inputs in, Specs) const {
    const DTensor& x = in[0];
    const DTensor values = PlacesPerShard(x, Only(dim), 1, x.dtype());
    const DTensor indices = PlacesPerShard(x, Only(dim), 1, DType::kI64);
    if (x.has_local()) FindIn(x.local(), x.box().offset[dim], values.local(), indices.local());
    const DTensor best = Settled(largest ? Amax(values, {dim}, true) : Amin(values, {dim}, true));
    const DTensor wins = LogicalOr(Eq(values, best), Ne(values, values));
    return {best, Settled(Amin(Where(wins, indices, kNoPosition), {dim}, true))};
  }

  Saves saves() const { return Saves::Outputs(); }
  DTensors Grad(const GradCall& call) const { return {PickGrad(call, dim)}; }
};

// Returns a value that sorts no earlier than any element.
Scalar LastInOrder(DType dtype, bool descending) {
  if (IsFloat(dtype)) {
    using Limits = std::numeric_limits<double>;
    return descending ? -Limits::infinity() : Limits::quiet_NaN();
  }
  if (dtype == DType::kBool) return !descending;
  const int64_t highest = dtype == DType::kI32 ? std::numeric_limits<int32_t>::max() : kNoPosition;
  return descending ? -highest - 1 : highest;
}

// Finds the first k elements along `dim` in stable order, and their positions.
struct SortOp {
  int dim;
  int64_t k;
  bool descending;
  bool top;  // It was called as TopK, so a split dim is not gathered.

  static constexpr bool kLinewise = true;
  std::string_view name() const { return top ? "topk" : "sort"; }

  Rule MakeRule(Specs in) const {
    const int64_t size = in[0].shape()[dim];
    if (k < 0 || k > size) Fail("k must be from 0 to {}, not {}", size, k);
    Rule rule = PickRule(in[0], dim, k);
    if (top) rule.Decomposes(FactorOf(dim));
    return rule;
  }

  // `values` and `indices` may have any strides, and their size along `dim` stands for k.
  void SortInto(const Tensor& x, const Tensor& values, const Tensor& indices) const {
    Device& device = values.device();
    const int last = x.ndim() - 1;
    const Tensor rows = x.Transpose(dim, last).Contiguous();
    const Shape shape = rows.shape().With(last, values.size(dim));
    const int64_t count = shape.Without(last).product();
    const Tensor sorted = Tensor::Empty(device, {count, shape.back()}, x.dtype());
    const Tensor order = Tensor::Empty(device, sorted.shape(), DType::kI64);
    device.Run(kernels::Sort{rows.Reshape({count, rows.size(last)}), descending, sorted, order});
    device.Run(kernels::Copy{sorted.Reshape(shape), values.Transpose(dim, last)});
    device.Run(kernels::Copy{order.Reshape(shape), indices.Transpose(dim, last)});
  }

  void Run(const Shards& shards) const { SortInto(shards.in(0), shards.out(0), shards.out(1)); }

  // Each shard offers its own first k elements as candidates, and pads them if it has fewer.
  DTensors Decompose(Inputs in, Specs) const {
    const DTensor& x = in[0];
    int64_t shards = 1;
    for (int axis : x.spec().AxesOf(dim)) shards *= x.mesh().size(axis);
    const int64_t candidate_bytes = k * (SizeOf(x.dtype()) + SizeOf(DType::kI64));
    if (candidate_bytes > x.size(dim) * SizeOf(x.dtype()) / shards) {
      return ApplyAll(*this, {Unsplit(x, dim)});
    }

    const DTensor values = PlacesPerShard(x, Only(dim), k, x.dtype());
    const DTensor indices = PlacesPerShard(x, Only(dim), k, DType::kI64);
    if (x.has_local()) {
      Device& device = x.local().device();
      device.Run(kernels::Fill{LastInOrder(x.dtype(), descending), values.local()});
      device.Run(kernels::Fill{kNoPosition, indices.local()});
      const int64_t held = std::min(k, x.local().size(dim));
      const Tensor positions = indices.local().Narrow(dim, 0, held);
      SortInto(x.local(), values.local().Narrow(dim, 0, held), positions);
      device.Run(kernels::BinaryScalar{kernels::BinaryFn::kAdd, positions, x.box().offset[dim],
                                       false, positions});
    }
    // The candidates are put in order of position, so that padding loses every tie.
    const ValuesAndIndices positions = Sort(Unsplit(indices, dim), dim);
    const DTensors best = ApplyAll(*this, {Gather(Unsplit(values, dim), dim, positions.indices)});
    return {best[0], Gather(positions.values, dim, best[1])};
  }

  Saves saves() const { return Saves::Outputs(); }
  DTensors Grad(const GradCall& call) const { return {PickGrad(call, dim)}; }
};

// Applies an op that works along `op.dim`, which is not yet checked. A 0-d tensor is one element.
template <typename Op>
ValuesAndIndices ApplyAlong(Op op, const DTensor& x, bool keepdim) {
  op.dim = CheckDim(op.name(), x, op.dim, std::max(x.ndim(), 1));
  const DTensors results = ApplyAll(op, {x.ndim() == 0 ? Unsqueeze(x, 0) : x});
  if (keepdim && x.ndim() > 0) return {results[0], results[1]};
  return {Squeeze(results[0], op.dim), Squeeze(results[1], op.dim)};
}

// Returns the extreme's position in the flattened tensor. The dims are reduced one at a time from
// the last, so that none has to be merged.
DTensor FlatPosition(std::string_view name, const DTensor& x, bool largest, bool keepdim) {
  ValuesAndIndices best = ApplyAlong(FindOp{name, -1, largest}, x, false);
  for (int dim = x.ndim() - 2; dim >= 0; --dim) {
    const ValuesAndIndices outer = ApplyAlong(FindOp{name, dim, largest}, best.values, true);
    const int64_t stride = x.shape().Slice(dim + 1, x.ndim()).product();
    const DTensor inner = Settled(Gather(best.indices, dim, outer.indices));
    best = {Squeeze(outer.values, dim), Squeeze(outer.indices * stride + inner, dim)};
  }
  return keepdim ? Reshape(best.indices, Shape::Filled(x.ndim(), 1)) : best.indices;
}

DTensor Position(std::string_view name, const DTensor& x, bool largest, std::optional<int> dim,
                 bool keepdim) {
  const DTensor values = x.requires_grad() ? x.Detach() : x;
  if (!dim) return FlatPosition(name, values, largest, keepdim);
  return ApplyAlong(FindOp{name, *dim, largest}, values, keepdim).indices;
}

}  // namespace

DTensor ArgMax(const DTensor& x, std::optional<int> dim, bool keepdim) {
  return Position("argmax", x, true, dim, keepdim);
}

DTensor ArgMin(const DTensor& x, std::optional<int> dim, bool keepdim) {
  return Position("argmin", x, false, dim, keepdim);
}

ValuesAndIndices Max(const DTensor& x, int dim, bool keepdim) {
  return ApplyAlong(FindOp{"max", dim, true}, x, keepdim);
}

ValuesAndIndices Min(const DTensor& x, int dim, bool keepdim) {
  return ApplyAlong(FindOp{"min", dim, false}, x, keepdim);
}

ValuesAndIndices TopK(const DTensor& x, int64_t k, int dim, bool largest) {
  return ApplyAlong(SortOp{dim, k, largest, true}, x, true);
}

ValuesAndIndices Sort(const DTensor& x, int dim, bool descending) {
  const int along = CheckDim("sort", x, dim, std::max(x.ndim(), 1));
  return ApplyAlong(SortOp{along, x.ndim() == 0 ? 1 : x.size(along), descending, false}, x, true);
}

}  // namespace weft
