#include "weft/dtensor/exact/axes.h"

#include "weft/base/error.h"

namespace weft::internal::exact {

MicrobatchScope::MicrobatchScope(Context& context, int64_t rows)
    : split_{context.row_split != nullptr ? context.row_split->axes : std::vector<std::string>(),
             rows},
      setting_(context.row_split, context.row_split != nullptr ? &split_ : nullptr) {}

AxisSet BatchAxes(const Context& context, const DeviceMesh& mesh) {
  AxisSet axes = 0;
  if (context.row_split == nullptr) return axes;
  for (const std::string& name : context.row_split->axes) {
    if (const std::optional<int> axis = mesh.FindAxis(name)) axes |= 1U << *axis;
  }
  return axes;
}

AxisSet RowAxes(const Context& context, const DeviceMesh& mesh) {
  return context.row_split != nullptr && context.row_split->rows > 1 ? BatchAxes(context, mesh) : 0;
}

AxisSet AxesSplitting(const Spec& spec, DimBits dims) {
  AxisSet axes = 0;
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    const Placement& placement = spec.placement(axis);
    if (placement.is_shard() && InSet(dims, placement.dim())) axes |= 1U << axis;
  }
  return axes;
}

Spec PlacedOn(Spec spec, AxisSet axes, const Placement& placement) {
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    if (InSet(axes, axis) && spec.placement(axis) != placement) spec = spec.With(axis, placement);
  }
  return spec;
}

int64_t CountTerms(const DTensor& x, DimBits dims) {
  const AxisSet rows = RowAxes(Context::Of(x), x.mesh());
  int64_t count = 1;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (!InSet(dims, dim)) continue;
    int64_t size = x.size(dim);
    for (const int axis : x.spec().AxesOf(dim)) {
      if (InSet(rows, axis)) size = (size + x.mesh().size(axis) - 1) / x.mesh().size(axis);
    }
    count *= size;
  }
  return count;
}

void CheckDrawHasRows(const Context& context, const Spec& spec, std::string_view op) {
  const AxisSet rows = RowAxes(context, spec.mesh());
  if ((AxesSplitting(spec, 1) & rows) == rows) return;
  if (spec.ndim() > 0 && spec.shape()[0] == context.row_split->rows) return;
  Fail(
      "{}: in exact mode a random tensor must have the microbatch's {} rows in its first dim, "
      "unlike {}",
      op, context.row_split->rows, spec);
}

Peers::Peers(const DTensor& beside, AxisSet axes) {
  const DeviceMesh& mesh = beside.mesh();
  std::vector<int> along;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    if (!InSet(axes, axis) || mesh.size(axis) == 1) continue;
    names_ += (along.empty() ? "" : ",") + mesh.axes()[axis].name;
    along.push_back(axis);
  }
  if (along.empty()) return;
  World& world = beside.world();
  group_ = &world.group(mesh.RanksAlong(along, world.rank()), beside.spec().device());
}

Peers Peers::Along(const DTensor& x, DimBits dims) {
  return {x, AxesSplitting(x.spec(), dims) & ~RowAxes(Context::Of(x), x.mesh())};
}

void Peers::AllReduce(const Tensor& tensor, ReduceOp op) const {
  if (group_ == nullptr || tensor.elements() == 0) return;
  group_->Run({.kind = CollectiveKind::kAllReduce,
               .sends = {&tensor, 1},
               .receives = {&tensor, 1},
               .op = op,
               .axes = names_,
               .in_one_call = true});
}

}  // namespace weft::internal::exact
