// The shape ops that reorder the elements of a dim. Along a split dim, a rank receives only those
// that it lacks.

#include <vector>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/op.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/moves.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/copy.h"

namespace weft {
namespace {

struct FlipOp {
  internal::DimSet dims;

  static constexpr std::string_view kName = "flip";

  Rule MakeRule(Specs in) const { return internal::MoveRule(in, dims, in[0].shape()); }

  void CopyReversed(const Tensor& from, const Tensor& to) const {
    Dims strides = from.strides();
    int64_t corner = 0;
    for (int dim = 0; dim < from.ndim(); ++dim) {
      if (!internal::Has(dims, dim)) continue;
      corner += (from.size(dim) - 1) * strides[dim];
      strides[dim] = -strides[dim];
    }
    to.device().Run(kernels::Copy{from.AsStrided(from.shape(), strides, corner), to});
  }

  void Run(const Shards& shards) const { CopyReversed(shards.in(0), shards.out()); }

  DTensors Decompose(Inputs in, Specs) const {
    const Tensor mirrored = internal::MirroredShard(in[0], dims);
    const DTensor result = internal::Context::Of(in[0]).Empty(in[0].spec());
    if (result.has_local()) CopyReversed(mirrored, result.local());
    return {result};
  }

  Saves saves() const { return Saves::Nothing(); }
  DTensors Grad(const GradCall& call) const { return {Apply(*this, call.dy())}; }
};

// Returns `shift` in [0, size), or 0 if the size is.
int64_t Wrapped(int64_t shift, int64_t size) {
  return size == 0 ? 0 : (shift % size + size) % size;
}

struct RollOp {
  internal::DimSet dims;
  // If this is true, `shifts` is one shift of the elements in row-major order. Otherwise it has a
  // shift for each dim. None is larger than what it shifts.
  bool flat;
  Runtime<Dims> shifts;

  static constexpr std::string_view kName = "roll";

  Rule MakeRule(Specs in) const { return internal::MoveRule(in, dims, in[0].shape()); }

  // Returns shifts of the whole tensor whose overlaps with it tile the result. Along each dim, some
  // elements move forwards and the others wrap around. In a flat roll those also carry 1 to the dim
  // before, as the digits of a sum do.
  std::vector<Dims> Tiles(const Shape& shape) const {
    if (shape.product() == 0) return {};
    std::vector<Dims> tiles = {Dims::Filled(shape.size(), 0)};
    int64_t rest = flat ? Wrapped((*shifts)[0], shape.product()) : 0;
    for (int dim = shape.size() - 1; dim >= 0; rest /= shape[dim--]) {
      if (!internal::Has(dims, dim)) continue;
      const int64_t size = shape[dim], shift = Wrapped(flat ? rest : (*shifts)[dim], size);
      std::vector<Dims> next;
      for (Dims tile : tiles) {
        tile[dim] += shift;
        if (tile[dim] < size) next.push_back(tile);
        if (tile[dim] == 0) continue;
        tile[dim] -= size;
        if (flat && dim > 0) ++tile[dim - 1];
        next.push_back(tile);
      }
      tiles = std::move(next);
    }
    return tiles;
  }

  void Run(const Shards& shards) const {
    for (const Dims& shift : Tiles(shards.in_spec(0).shape())) {
      internal::CopyOverlap(shards.in(0), shift, shards.out());
    }
  }

  DTensors Decompose(Inputs in, Specs) const {
    const DTensor result = internal::Context::Of(in[0]).Empty(in[0].spec());
    for (const Dims& shift : Tiles(in[0].shape())) internal::Paste(in[0], shift, result);
    return {result};
  }

  Saves saves() const { return Saves::Nothing(); }

  DTensors Grad(const GradCall& call) const {
    Dims back = *shifts;
    for (int64_t& shift : back) shift = -shift;
    return {Apply(RollOp{dims, flat, {back}}, call.dy())};
  }
};

}  // namespace

DTensor Flip(const DTensor& x, const Dims& dims) {
  return Apply(FlipOp{dims.empty() ? 0 : internal::CheckDims("flip", x, dims)}, x);
}

DTensor Roll(const DTensor& x, const Dims& shifts, const Dims& dims) {
  if (dims.empty() && shifts.size() == 1) {
    const Dims shift = {Wrapped(shifts[0], x.shape().product())};
    return Apply(RollOp{internal::Only(x.ndim()) - 1, true, {shift}}, x);
  }
  if (shifts.empty() || shifts.size() != dims.size()) {
    Fail(
        "roll: it needs one shift for each dim, or one shift and no dims, not shifts {} and dims "
        "{} of {}",
        shifts, dims, x.spec());
  }
  RollOp op = {0, false, {Dims::Filled(x.ndim(), 0)}};
  for (int i = 0; i < dims.size(); ++i) {
    const int dim = internal::CheckDim("roll", x, dims[i]);
    op.dims |= internal::Only(dim);
    int64_t& shift = op.shifts.value[dim];
    shift = Wrapped(shift + Wrapped(shifts[i], x.size(dim)), x.size(dim));
  }
  return Apply(op, x);
}

}  // namespace weft
