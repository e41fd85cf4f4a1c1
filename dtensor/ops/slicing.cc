// The shape ops that cut and join tensors. Along a split dim they move boxes between ranks.

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/dim_arguments.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/dtensor/ops/mean_divisors.h"
#include "weft/dtensor/ops/moves.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/builtin/fill.h"
#include "weft/kernels/builtin/iota.h"
#include "weft/kernels/builtin/tril.h"

namespace weft {
namespace {

using internal::CheckDim;
using internal::Context;
using internal::CopyOverlap;
using internal::DimSet;
using internal::MoveRule;
using internal::Only;
using internal::Paste;

// Sizes and offsets stay below this, so that sums of two cannot overflow.
constexpr int64_t kMaxSize = int64_t{1} << 56;
// The most pieces that Split makes.
constexpr int64_t kMaxPieces = 1 << 20;

Dims ShiftAlong(int ndim, int dim, int64_t shift) { return Dims::Filled(ndim, 0).With(dim, shift); }

bool DifferOnlyIn(int dim, const Shape& a, const Shape& b) {
  return a.size() == b.size() && a.With(dim, 0) == b.With(dim, 0);
}

// Element i of x becomes element i + shift of a tensor of `shape`, which is `value` elsewhere.
struct PadOp {
  Shape shape;
  DimSet dims;  // The dims whose size or position changes.
  Runtime<Dims> shift;
  Runtime<Scalar> value;

  static constexpr std::string_view kName = "pad";

  Rule MakeRule(Specs in) const { return MoveRule(in, dims, shape); }

  void Run(const Shards& shards) const {
    shards.device().Run(kernels::Fill{shards.first_addend() ? *value : Scalar(0), shards.out()});
    CopyOverlap(shards.in(0), *shift, shards.out());
  }

  DTensors Decompose(Inputs in, Specs) const {
    const DTensor result = Full(in[0].world(), in[0].spec().WithShape(shape), *value);
    Paste(in[0], *shift, result);
    return {result};
  }

  Saves saves() const { return Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    Dims back = *shift;
    for (int64_t& amount : back) amount = -amount;
    return {Apply(PadOp{call.in_spec(0).shape(), dims, {back}, {0}}, call.dy())};
  }
};

struct SliceOp {
  int dim;
  int64_t length, step;
  Runtime<int64_t> start;

  static constexpr std::string_view kName = "slice";

  Rule MakeRule(Specs in) const { return MoveRule(in, Only(dim), in[0].shape().With(dim, length)); }

  Tensor View(const Shards& shards) const {
    const Tensor& x = shards.in(0);
    const int64_t stride = x.strides()[dim];
    const Shape& shape = shards.out_box().shape;
    return x.AsStrided(shape, x.strides().With(dim, stride * step),
                       shape.product() == 0 ? 0 : stride * *start);
  }

  DTensors Decompose(Inputs in, Specs) const {
    const DTensor& x = in[0];
    if (step != 1) return {IndexSelect(x, dim, Positions(x))};
    const DTensor result = Context::Of(x).Empty(x.spec().WithShape(x.shape().With(dim, length)));
    Paste(x, ShiftAlong(x.ndim(), dim, -*start), result);
    return {result};
  }

  Saves saves() const { return Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    const Spec& x = call.in_spec(0);
    const DTensor& dy = call.dy();
    if (step != 1) return {IndexAdd(internal::ZeroGrad(dy, x), dim, Positions(dy), dy)};
    return {Apply(PadOp{x.shape(), Only(dim), {ShiftAlong(x.ndim(), dim, *start)}, {0}}, dy)};
  }

  DTensor Positions(const DTensor& beside) const {
    const Spec spec(beside.mesh(), {length}, Placements(beside.mesh().ndim(), Replicate()),
                    DType::kI64, beside.spec().device());
    DTensor positions = Context::Of(beside).Empty(spec);
    if (positions.has_local()) {
      positions.local().device().Run(kernels::Iota{*start, step, 0, positions.local()});
    }
    return positions;
  }
};

DTensor Narrow(const DTensor& x, int dim, int64_t start, int64_t length, int64_t step = 1) {
  DTensor part = Apply(SliceOp{dim, length, step, {start}}, x);
  internal::MeanDivisors* divisors = internal::Context::Of(x).mean_divisors;
  if (divisors != nullptr && IsInteger(x.dtype())) divisors->OnSlice(x, part, dim, start, step);
  return part;
}

struct UpdateSliceOp {
  int dim;
  Runtime<int64_t> start;

  static constexpr std::string_view kName = "update_slice";

  Rule MakeRule(Specs in) const { return MoveRule(in, Only(dim), in[0].shape()); }

  void Run(const Shards& shards) const {
    if (!shards.in_place()) shards.device().Run(kernels::Copy{shards.in(0), shards.out()});
    shards.device().Run(
        kernels::Copy{shards.in(1), shards.out().Narrow(dim, *start, shards.in(1).size(dim))});
  }

  DTensors Decompose(Inputs in, Specs) const {
    const DTensor result = Clone(in[0]);
    Paste(in[1], ShiftAlong(result.ndim(), dim, *start), result);
    return {result};
  }

  Saves saves() const { return Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    const Spec& source = call.in_spec(1);
    DTensors grads(2);
    if (call.wanted(0)) {
      // Zeros that every rank holds along `dim` need not travel.
      const DTensor zeros = internal::ZeroGrad(call.dy(), internal::Unsplit(source, dim));
      grads[0] = Apply(*this, call.dy(), zeros);
    }
    if (call.wanted(1)) grads[1] = Narrow(call.dy(), dim, *start, source.shape()[dim]);
    return grads;
  }
};

struct CatOp {
  int dim;

  static constexpr std::string_view kName = "cat";

  Rule MakeRule(Specs in) const {
    Shape shape = in[0].shape().With(dim, 0);
    for (const Spec& spec : in) {
      if (!DifferOnlyIn(dim, shape, spec.shape())) Fail("shapes may differ only in dim {}", dim);
      shape[dim] += spec.shape()[dim];
      CheckShape(shape);
    }
    return MoveRule(in, Only(dim), shape);
  }

  void Run(const Shards& shards) const {
    std::vector<kernels::CopyPair> copies;
    int64_t offset = 0;
    for (int i = 0; i < shards.input_count(); ++i) {
      const Tensor& piece = shards.in(i);
      copies.push_back({piece, shards.out().Narrow(dim, offset, piece.size(dim))});
      offset += piece.size(dim);
    }
    shards.device().Run(kernels::CopyAll{copies});
  }

  DTensors Decompose(Inputs in, Specs out) const {
    const DTensor result = Context::Of(in[0]).Empty(out[0]);
    int64_t offset = 0;
    for (const DTensor& piece : in) {
      Paste(piece, ShiftAlong(piece.ndim(), dim, offset), result);
      offset += piece.size(dim);
    }
    return {result};
  }

  Saves saves() const { return Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    DTensors grads(call.input_count());
    int64_t offset = 0;
    for (int i = 0; i < call.input_count(); ++i) {
      const int64_t length = call.in_spec(i).shape()[dim];
      if (call.wanted(i)) grads[i] = Narrow(call.dy(), dim, offset, length);
      offset += length;
    }
    return grads;
  }
};

struct TrilOp {
  Runtime<int64_t> diagonal;

  static constexpr std::string_view kName = "tril";

  Rule MakeRule(Specs in) const {
    if (in[0].ndim() < 2) Fail("it needs at least 2 dims");
    return internal::PointwiseRule(in).Moves({0});
  }

  void Run(const Shards& shards) const {
    const int rows = shards.out().ndim() - 2;
    const Dims& offset = shards.in_box(0).offset;
    shards.device().Run(kernels::Tril{internal::AroundDim(shards.in(0), rows),
                                      *diagonal + offset[rows] - offset[rows + 1],
                                      internal::AroundDim(shards.out(), rows)});
  }

  Saves saves() const { return Saves::Nothing(); }
  DTensors Grad(const GradCall& call) const { return {Apply(*this, call.dy())}; }
};

}  // namespace

DTensor Slice(const DTensor& x, int dim, int64_t start, int64_t end, int64_t step) {
  dim = CheckDim("slice", x, dim);
  if (step <= 0) Fail("slice: the step must be positive, not {}, for {}", step, x.spec());
  const int64_t size = x.shape()[dim];
  const auto clamp = [&](int64_t bound) {
    return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size);
  };
  const int64_t span = clamp(end) - clamp(start);
  const int64_t length = span > 0 ? (span - 1) / step + 1 : 0;
  return Narrow(x, dim, clamp(start), length, length > 1 ? step : 1);
}

DTensor Select(const DTensor& x, int dim, int64_t index) {
  dim = CheckDim("select", x, dim);
  const int64_t size = x.shape()[dim];
  if (index < -size || index >= size) {
    Fail("select: index {} is out of range for dim {} of {}", index, dim, x.spec());
  }
  return Squeeze(Narrow(x, dim, index < 0 ? index + size : index, 1), dim);
}

void UpdateSlice(DTensor& target, int dim, int64_t start, const DTensor& source) {
  dim = CheckDim("update_slice", target, dim);
  if (!DifferOnlyIn(dim, target.shape(), source.shape()) || start < 0 ||
      start > target.shape()[dim] - source.shape()[dim]) {
    Fail("update_slice: {} does not fit from position {} of dim {} in {}", source.spec(), start,
         dim, target.spec());
  }
  const DTensor values = Cast(source, target.dtype());
  const Spec& to = target.spec();
  const Spec& from = values.spec();
  // Decompose would copy all of the target. With no graph to keep, the boxes can go straight in.
  if (!to.AxesOf(dim).empty() && !to.has_partial() && !from.has_partial() &&
      to.mesh() == from.mesh() && to.device() == from.device() &&
      !internal::NeedsRecording(std::array{target, values})) {
    const Dims shift = ShiftAlong(target.ndim(), dim, start);
    if (from.placements() != internal::Unsplit(to, dim).placements()) {
      Paste(values, shift, target);
    } else if (to.mesh().Contains(Context::Of(target).rank())) {
      // Every rank has what it needs. Paste would make a plan for each position.
      const Tensor source_shard = values.Detach().local();
      const Tensor& shard =
          target.local().wrapped() ? target.local() : internal::MutableLocal(target);
      CopyOverlap(source_shard, shift.With(dim, start - target.box().offset[dim]), shard);
    }
    return;
  }
  ApplyInPlace(UpdateSliceOp{dim, {start}}, target, values);
}

std::vector<DTensor> Split(const DTensor& x, int64_t size, int dim) {
  const int64_t total = x.shape()[CheckDim("split", x, dim)];
  if (size < 0 || (total > 0 && (size == 0 || total / size > kMaxPieces))) {
    Fail("split: dim {} of {} cannot be cut into at most {} pieces of {}", dim, x.spec(),
         kMaxPieces, size);
  }
  std::vector<int64_t> sizes;
  int64_t left = total;
  do {
    sizes.push_back(std::min(size, left));
    left -= sizes.back();
  } while (left > 0);
  return SplitWithSizes(x, sizes, dim);
}

std::vector<DTensor> SplitWithSizes(const DTensor& x, const std::vector<int64_t>& sizes, int dim) {
  dim = CheckDim("split", x, dim);
  int64_t left = x.shape()[dim];
  for (int64_t size : sizes) {
    if (size < 0 || size > left) {
      Fail("split: a piece of {} does not fit the {} left of dim {} of {}", size, left, dim,
           x.spec());
    }
    left -= size;
  }
  if (left != 0) Fail("split: the sizes leave {} of dim {} of {}", left, dim, x.spec());
  std::vector<DTensor> pieces;
  int64_t offset = 0;
  for (int64_t size : sizes) {
    pieces.push_back(Narrow(x, dim, offset, size));
    offset += size;
  }
  return pieces;
}

DTensor Cat(const std::vector<DTensor>& tensors, int dim) {
  if (tensors.empty()) Fail("cat: it needs at least one tensor");
  dim = CheckDim("cat", tensors[0], dim);
  DType dtype = tensors[0].dtype();
  for (const DTensor& tensor : tensors) dtype = Promote(dtype, tensor.dtype());
  DTensors pieces = tensors;
  for (DTensor& piece : pieces) piece = Cast(piece, dtype);
  return ApplyAll(CatOp{dim}, pieces)[0];
}

DTensor Stack(const std::vector<DTensor>& tensors, int dim) {
  if (tensors.empty()) Fail("stack: it needs at least one tensor");
  dim = CheckDim("stack", tensors[0], dim, tensors[0].ndim() + 1);
  DTensors pieces;
  for (const DTensor& tensor : tensors) {
    if (tensor.shape() != tensors[0].shape()) {
      Fail("stack: the shapes of {} and {} differ", tensors[0].spec(), tensor.spec());
    }
    pieces.push_back(Unsqueeze(tensor, dim));
  }
  return Cat(pieces, dim);
}

DTensor Pad(const DTensor& x, const std::vector<int64_t>& pad, Scalar value) {
  if (pad.size() % 2 != 0 || std::ssize(pad) / 2 > x.ndim()) {
    Fail("pad: {} amounts are not a pair for each of the last dims of {}", pad.size(), x.spec());
  }
  PadOp op = {x.shape(), 0, {Dims::Filled(x.ndim(), 0)}, {value}};
  for (size_t i = 0; i < pad.size(); i += 2) {
    const int dim = x.ndim() - 1 - static_cast<int>(i / 2);
    const int64_t before = pad[i], after = pad[i + 1];
    if (std::max(before, after) > kMaxSize || std::min(before, after) < -kMaxSize ||
        x.shape()[dim] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < 0) {
      Fail("pad: cannot add {} and {} to dim {} of {}", before, after, dim, x.spec());
    }
    if (before != 0 || after != 0) op.dims |= Only(dim);
    op.shape[dim] += before + after;
    op.shift.value[dim] = before;
  }
  return Apply(op, x);
}

DTensor Tril(const DTensor& x, int64_t diagonal) {
  return Apply(TrilOp{{std::clamp(diagonal, -kMaxSize, kMaxSize)}}, x);
}

DTensor Triu(const DTensor& x, int64_t diagonal) {
  if (x.ndim() < 2) Fail("triu: it needs at least 2 dims, not {}", x.spec());
  return Transpose(Tril(Transpose(x, -2, -1), -std::max(diagonal, -kMaxSize)), -2, -1);
}

}  // namespace weft
