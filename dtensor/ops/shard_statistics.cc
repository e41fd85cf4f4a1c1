#include "weft/dtensor/ops/shard_statistics.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/reshard.h"

namespace weft::internal {

DTensor Settled(const DTensor& statistic) {
  const Spec& spec = statistic.spec();
  return spec.has_partial() ? statistic.Redistribute(spec.Reduced()) : statistic;
}

DTensor ReducedOnce(std::string_view op, const DTensor& x) {
  return x.spec().has_partial() ? ReshardForOp(x, x.spec().Reduced(), op) : x;
}

Spec Unsplit(const Spec& x, int dim) {
  Spec whole = x;
  for (int axis : x.AxesOf(dim)) whole = whole.With(axis, Replicate());
  return whole;
}

Spec SplitBy(const Spec& x, int dim, std::span<const int> axes) {
  if (std::ranges::equal(x.AxesOf(dim), axes)) return x;
  Spec split = Unsplit(x, dim);
  for (int axis : axes) split = split.With(axis, Shard(dim));
  return split;
}

std::string AxisNames(const DeviceMesh& mesh, std::span<const int> axes) {
  return absl::StrJoin(axes, ",",
                       [&](std::string* text, int axis) { *text += mesh.axes()[axis].name; });
}

DTensor PlacesPerShard(const DTensor& x, DimSet dims, int64_t count, DType dtype) {
  Shape shape = x.shape();
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (!Has(dims, dim)) continue;
    shape[dim] = count;
    for (int axis : x.spec().AxesOf(dim)) shape[dim] *= x.mesh().size(axis);
  }
  return Context::Of(x).Empty(Spec(x.mesh(), shape, x.placements(), dtype, x.spec().device()));
}

std::string ReducedDims::Factors(int ndim) const {
  std::string factors = Rule::Factors(ndim);
  std::erase_if(factors, [&](char factor) { return !Has(removed, factor - 'a'); });
  return factors;
}

std::string ReducedDims::ResultFactors(int ndim) const {
  const std::string all = Rule::Factors(ndim);
  std::string factors;
  for (int dim = 0; dim < ndim; ++dim) {
    if (!Has(removed, dim)) factors += all[dim];
    if (Has(kept, dim)) factors += '_';
  }
  return factors;
}

int64_t ReducedDims::Count(const Shape& shape) const {
  int64_t count = 1;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (Has(removed, dim)) count *= shape[dim];
  }
  return count;
}

DTensor ReducedDims::Against(const Spec& x, DTensor result) const {
  Spec spec = result.spec();
  for (int axis = 0; axis < x.mesh().ndim(); ++axis) {
    if (x.placement(axis).is_shard() && spec.placement(axis).is_partial()) {
      spec = spec.With(axis, Replicate());
    }
  }
  if (spec != result.spec()) result = result.Redistribute(spec);
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (Has(removed & ~kept, dim)) result = Unsqueeze(result, dim);
  }
  return result;
}

DTensor ReducedDims::Drop(DTensor result) const {
  for (int dim = result.ndim() - 1; dim >= 0; --dim) {
    if (Has(removed & ~kept, dim)) result = Squeeze(result, dim);
  }
  return result;
}

}  // namespace weft::internal
