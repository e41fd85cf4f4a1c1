#include "weft/dtensor/exact/layouts.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/exact/sums.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/exact/canonicalize.h"

namespace weft::internal::exact {
namespace {

bool IsPendingSum(const Placement& placement) {
  return placement.is_partial() && IsLinear(placement.op());
}

[[noreturn]] void FailMixesRows(const DTensor& tensor, const Spec& to, int axis,
                                std::string_view op) {
  Fail(
      "{}: in exact mode each rank computes its own row of a microbatch, but {} would have to "
      "become {} "
      "over {}. The loss must be a mean over rows that do not meet, and a model that merges the "
      "rows with "
      "another dim needs a power of two of ranks to split them, and a batch that is a multiple of "
      "that",
      op.empty() ? "redistribute" : op, tensor.spec(), ToString(to.placements()),
      tensor.mesh().axes()[axis].name);
}

// Gives each row an equal share of a replicated value. That rounds nothing, and leaves a row the
// part that it would have in a microbatch of its own.
DTensor SharedAmongRows(const DTensor& tensor, AxisSet axes) {
  Context& context = Context::Of(tensor);
  const DeviceMesh& mesh = tensor.mesh();
  const Spec spec = PlacedOn(tensor.spec(), axes, Partial());
  if (!tensor.has_local()) return context.Make(spec, {});
  const int64_t rows = context.row_split->rows;
  const Spec batch =
      PlacedOn(Spec(mesh, {rows}, Placements(mesh.ndim(), Replicate())), axes, Shard(0));
  const Tensor& whole = tensor.local();
  if (batch.BoxOf(context.rank()).empty()) {
    return context.Make(spec,
                        Tensor::Full(whole.device(), {}, 0, whole.dtype()).Expand(whole.shape()));
  }
  DTensor shares = context.Empty(spec);
  whole.device().Run(
      kernels::BinaryScalar{kernels::BinaryFn::kDiv, whole, rows, false, shares.local()});
  return shares;
}

}  // namespace

Spec Finished(const Context& context, const Spec& spec) {
  if (!IsFloat(spec.dtype()) || !spec.has_partial()) return spec;
  const AxisSet rows = RowAxes(context, spec.mesh());
  AxisSet pending = 0;
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    const Placement& placement = spec.placement(axis);
    if (placement.is_partial() && !(InSet(rows, axis) && IsPendingSum(placement)))
      pending |= 1U << axis;
  }
  return PlacedOn(spec, pending, Replicate());
}

DTensor PrepareReshard(const DTensor& tensor, const Spec& to, std::string_view op) {
  if (!IsFloat(tensor.dtype())) return tensor;
  const DeviceMesh& mesh = tensor.mesh();
  const AxisSet rows = RowAxes(Context::Of(tensor), mesh);
  AxisSet summed = 0, shared = 0, averaged = 0;
  for (int axis = 0; axis < mesh.ndim(); ++axis) {
    const Placement from = tensor.spec().placement(axis);
    const Placement target = to.mesh() == mesh ? to.placement(axis) : Replicate();
    if (from == target || mesh.size(axis) == 1) continue;
    if (InSet(rows, axis)) {
      const bool moves = from.is_shard() && !target.is_partial() &&
                         !(target.is_shard() && target.dim() == from.dim());
      if (IsPendingSum(from) || (moves && !op.empty())) FailMixesRows(tensor, to, axis, op);
      if (from.is_replicate() && target == Partial()) shared |= 1U << axis;
    } else if (IsPendingSum(from)) {
      summed |= 1U << axis;
    } else if (from.is_shard() && target == Partial(ReduceOp::kAvg)) {
      averaged |= 1U << axis;
    }
  }
  DTensor finished = summed != 0 ? SumParts(tensor, summed) : tensor;
  // A shard would be multiplied to stand in an average, and so rounded. Whole copies need not be.
  if (averaged != 0) finished = Reshard(finished, PlacedOn(finished.spec(), averaged, Replicate()));
  return shared != 0 && shared == rows ? SharedAmongRows(finished, rows) : finished;
}

DTensor InputFor(std::string_view op, const DTensor& input, const Spec& planned) {
  const TensorState& state = StateOf(input);
  const bool is_parameter =
      state.training != nullptr || (state.reload != nullptr && state.reload->of_parameter);
  if (is_parameter &&
      (AxesSplitting(state.spec, ~DimBits{0}) & RowAxes(*state.context, input.mesh())) != 0) {
    Fail(
        "{}: in exact mode a microbatch cannot compute with the parameter {}, which is split over "
        "an axis "
        "that also splits the rows",
        op, state.spec);
  }
  return ReshardForOp(input, Finished(*state.context, planned), op);
}

DTensors Unfolded(const OpPlan& plan, bool linewise, Inputs inputs) {
  DTensors whole(inputs.begin(), inputs.end());
  if (plan.folding != OpPlan::Folding::kComputes) return whole;
  const AxisSet axes = (linewise ? plan.folded_axes : ~AxisSet{0}) &
                       ~RowAxes(Context::Of(inputs[0]), inputs[0].mesh());
  for (DTensor& input : whole) input = Reshard(input, PlacedOn(input.spec(), axes, Replicate()));
  return whole;
}

// A rank that lacks the element gives a zero, so even a sum of the candidates is exact.
DTensor FinishPick(const DTensor& picked, AxisSet axes) {
  AxisSet pending = 0;
  ReduceOp op = ReduceOp::kSum;
  for (int axis = 0; axis < picked.mesh().ndim(); ++axis) {
    if (!InSet(axes, axis) || !picked.spec().placement(axis).is_partial()) continue;
    pending |= 1U << axis;
    op = picked.spec().placement(axis).op();
  }
  DTensor result = Context::Of(picked).Empty(PlacedOn(picked.spec(), pending, Replicate()));
  if (!result.has_local()) return result;
  const Tensor& out = result.local();
  out.device().Run(kernels::Canonicalize{picked.local(), out});
  if (pending == 0) return result;
  Peers(picked, pending).AllReduce(out, op);
  out.device().Run(kernels::Canonicalize{out, out});
  return result;
}

DTensors SplitByHeads(Inputs inputs) {
  constexpr int kPositions = 1, kHeads = 2, kGroups = 3;
  const DTensor& query = inputs[0];
  const AxisSet axes = AxesSplitting(query.spec(), 1U << kPositions | 1U << kGroups);
  DTensors moved;
  if (axes == 0) return moved;
  for (const DTensor& input : inputs) {
    const bool has_heads = IsFloat(input.dtype()) && input.size(kHeads) == query.size(kHeads);
    const Spec whole = PlacedOn(input.spec(), axes, Replicate());
    moved.push_back(Reshard(input, has_heads ? PlacedOn(whole, axes, Shard(kHeads)) : whole));
  }
  return moved;
}

std::pair<DTensor, DTensors> PlaceForExperts(const DTensor& tokens, DTensors weights) {
  const AxisSet rows = RowAxes(Context::Of(tokens), tokens.mesh());
  const int width = tokens.ndim() - 1;
  const AxisSet of_tokens = AxesSplitting(tokens.spec(), (1U << width) - 1);
  const AxisSet of_experts = AxesSplitting(weights[0].spec(), 1);
  const bool trains = NeedsRecording(weights);
  for (DTensor& weight : weights) {
    Spec spec = weight.spec();
    if (trains) spec = PlacedOn(spec, of_tokens & ~of_experts & ~rows, Shard(0));
    if (width == 0) spec = PlacedOn(spec, of_experts, Replicate());  // One token cannot be split.
    weight = weight.Redistribute(spec);
  }
  if (width == 0) return {tokens, weights};
  return {tokens.Redistribute(PlacedOn(tokens.spec(), of_experts & ~of_tokens, Shard(width - 1))),
          weights};
}

void RefuseOwnSum(const Context& context, const Spec& spec, std::string_view op) {
  if (!context.is_exact() || !IsFloat(spec.dtype())) return;
  for (int axis = 0; axis < spec.mesh().ndim(); ++axis) {
    if (!IsPendingSum(spec.placement(axis)) || spec.mesh().size(axis) == 1) continue;
    Fail(
        "{}: in exact mode a rank cannot compute its own part of a sum, as in {}, since the parts "
        "would be "
        "rounded differently on every mesh; leave that sum to an op such as Sum or Matmul",
        op, spec);
  }
}

}  // namespace weft::internal::exact
