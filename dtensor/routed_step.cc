#include "weft/dtensor/routed_step.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <limits>

#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"

namespace weft::internal {
namespace {

using Kind = Step::Kind;

CollectiveKind CollectiveOf(Kind kind) {
  switch (kind) {
    case Kind::kAllReduce:
      return CollectiveKind::kAllReduce;
    case Kind::kReduceScatter:
      return CollectiveKind::kReduceScatter;
    case Kind::kAllGather:
      return CollectiveKind::kAllGather;
    case Kind::kAllToAll:
      return CollectiveKind::kAllToAll;
    default:
      return CollectiveKind::kExchange;
  }
}

// The value that changes no reduction.
Scalar Identity(ReduceOp op, DType dtype) {
  if (IsLinear(op)) return 0;
  const bool lowest = op == ReduceOp::kMax;
  if (IsFloat(dtype)) return (lowest ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::kBool) return !lowest;
  if (dtype == DType::kI32) return lowest ? INT32_MIN : INT32_MAX;
  return lowest ? INT64_MIN : INT64_MAX;
}

// Whether each piece is one stretch of a contiguous tensor of this shape.
bool AreStretches(const std::vector<Piece>& pieces, const Shape& whole) {
  return std::ranges::all_of(pieces, [&](const Piece& piece) {
    const Shape& shape = piece.box.shape;
    int cut = 0;
    while (cut < shape.size() && shape[cut] == 1) ++cut;
    for (int dim = cut + 1; dim < shape.size() && !piece.box.empty(); ++dim) {
      if (shape[dim] != whole[dim]) return false;
    }
    return true;
  });
}

std::vector<Tensor> Views(const Tensor& tensor, const std::vector<Piece>& pieces) {
  std::vector<Tensor> views;
  views.reserve(pieces.size());
  for (const Piece& piece : pieces) views.push_back(tensor.Narrow(piece.box));
  return views;
}

}  // namespace

RoutedStep::RoutedStep(Context& context, const Step& step)
    : context_(context),
      step_(step),
      route_(RouteOf(step, context.rank())),
      axes_(absl::StrJoin(step.AxisNames(), ",")) {
  if (step.kind == Kind::kExchange) {
    for (const Piece& piece : route_.sends) to_.push_back(piece.peer);
    for (const Piece& piece : route_.receives) from_.push_back(piece.peer);
  }
  // All members of these collectives have the same pieces of the same whole, and so decide alike.
  if (route_.source && route_.target) {
    pieces_in_a_row_ =
        step.kind == Kind::kAllReduce ||
        (step.kind == Kind::kAllGather && AreStretches(route_.receives, route_.target->shape)) ||
        (step.kind == Kind::kReduceScatter && AreStretches(route_.sends, route_.source->shape));
  }
  // An average is a sum and then one division, which rounds less than dividing every part.
  for (int axis : step.axes) {
    const Placement& placement = step.from.placement(axis);
    if (!placement.is_partial()) continue;
    if (placement.op() == ReduceOp::kAvg) {
      averaged_ *= step.from.mesh().size(axis);
    } else {
      op_ = placement.op();
    }
  }
}

Tensor RoutedStep::NewTarget() const {
  return Tensor::Empty(context_.device(step_.to.device()), route_.target->shape, step_.to.dtype());
}

void RoutedStep::CopyKept(const Tensor& source, const Tensor& target) const {
  if (!route_.kept_from || route_.kept_from->empty()) return;
  target.device().Run(
      kernels::Copy{source.Narrow(*route_.kept_from), target.Narrow(*route_.kept_to)});
}

Tensor RoutedStep::Run(const Tensor& source, const Tensor& into, Work* work) const {
  if (!route_.source && !route_.target) return {};
  if (step_.kind == Kind::kDevice) return source.To(context_.device(step_.to.device()));
  if (step_.kind == Kind::kSpread) return Spread(source);
  if (step_.kind == Kind::kKeep && !into.defined()) {
    if (!route_.target) return {};
    return route_.target->empty() ? NewTarget() : source.Narrow(*route_.kept_from);
  }
  Tensor target = into.defined() || !route_.target ? into : NewTarget();
  if (step_.kind == Kind::kKeep || step_.kind == Kind::kExchange) CopyKept(source, target);
  if (step_.communicates()) Communicate(source, target, work);
  if (work == nullptr) Finish(target);
  return target;
}

void RoutedStep::Communicate(const Tensor& source, const Tensor& target, Work* work) const {
  if (step_.kind == Kind::kAllReduce)
    return Issue({&source, 1}, {&target, 1}, pieces_in_a_row_, work);
  Issue(Views(source, route_.sends), Views(target, route_.receives), pieces_in_a_row_, work);
}

void RoutedStep::Issue(std::span<const Tensor> sends, std::span<const Tensor> receives,
                       bool in_a_row, Work* work) const {
  if (group_ == nullptr) group_ = &context_.world().group(route_.group, step_.from.device());
  if (sends.empty() && receives.empty()) return;
  const Collective collective = {
      .kind = CollectiveOf(step_.kind),
      .sends = sends,
      .receives = receives,
      .to = to_,
      .from = from_,
      .op = op_,
      .axes = axes_,
      .in_one_call = in_a_row,
      .narrow_sum = context_.narrow_sums && step_.to.dtype() == DType::kBF16};
  if (work != nullptr) {
    *work = group_->Start(collective);
  } else {
    group_->Run(collective);
  }
}

void RoutedStep::Finish(const Tensor& result) const {
  if (averaged_ == 1 || !result.defined()) return;
  result.device().Run(
      kernels::BinaryScalar{kernels::BinaryFn::kDiv, result, averaged_, false, result});
}

// A replicated value joins a sum on coordinate 0 only, and a shard is padded with the identity.
Tensor RoutedStep::Spread(const Tensor& source) const {
  const DeviceMesh& mesh = step_.to.mesh();
  const Dims coordinate = mesh.CoordinateOf(context_.rank());
  ReduceOp op = ReduceOp::kSum;
  bool contributes = true;
  int64_t weight = 1;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    const Placement &before = step_.from.placement(axis), &after = step_.to.placement(axis);
    if (!after.is_partial() || before.is_partial()) continue;
    op = after.op();
    if (before.is_replicate() && op == ReduceOp::kSum && coordinate[axis] > 0) contributes = false;
    if (before.is_shard() && op == ReduceOp::kAvg) weight *= mesh.size(axis);
  }
  Device& device = source.device();
  const Shape& shape = route_.target->shape;
  // Adding 0 would turn -0 into 0, which exact mode must not let depend on the mesh.
  const bool keeps_sign = context_.is_exact() && IsLinear(op) && IsFloat(source.dtype());
  const Scalar nothing = keeps_sign ? Scalar(-0.0) : Identity(op, source.dtype());
  if (!contributes) return Tensor::Full(device, {}, nothing, source.dtype()).Expand(shape);
  if (route_.source == route_.target && weight == 1) return source;
  Tensor target = Tensor::Full(device, shape, nothing, source.dtype());
  CopyKept(source, target);
  if (weight > 1)
    device.Run(kernels::BinaryScalar{kernels::BinaryFn::kMul, target, weight, false, target});
  return target;
}

}  // namespace weft::internal
