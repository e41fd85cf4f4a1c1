#include "weft/dtensor/exact/sums.h"

#include "weft/base/error.h"
#include "weft/kernels/builtin/binary.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/reduce.h"
#include "weft/kernels/builtin/where.h"
#include "weft/kernels/exact/grid_sum.h"
#include "weft/kernels/exact/scaling.h"

namespace weft::internal::exact {
namespace {

using kernels::SumTerm;

// One rank's part in some sums of `terms` terms each.
struct SharedSum {
  SumTerm kind;
  int64_t terms;
  Peers peers;
  double scale = 1;

  // `lines` is [outer, n, inner], and `out` is contiguous and has outer * inner elements.
  void Run(const Tensor& lines, const Tensor& out) const {
    Device& device = out.device();
    const Shape shape = {lines.size(0), lines.size(2)};
    Tensor units =
        Tensor::Empty(device, shape, kind == SumTerm::kExp ? lines.dtype() : DType::kF64);
    if (kind == SumTerm::kExp) {
      device.Run(kernels::Reduce{kernels::ReduceFn::kMax, lines, 1, units});
      units = units.Cast(DType::kF64);
    } else {
      device.Run(kernels::LeadingPower{lines, {}, units});
    }
    peers.AllReduce(units, ReduceOp::kMax);
    const Tensor parts = Tensor::Empty(device, shape.Then({2}), DType::kF64);
    device.Run(kernels::GridSum{kind, lines, units, terms, parts});
    peers.AllReduce(parts, ReduceOp::kSum);
    device.Run(kernels::FinishGridSum{kind, parts, units, scale, out});
  }
};

// Returns a shard as contiguous [outer, n, inner], where n counts the elements along `dims`.
Tensor LinesAlong(const Tensor& shard, DimBits dims) {
  Dims before, along, after;
  for (int dim = 0; dim < shard.ndim(); ++dim) {
    (InSet(dims, dim) ? along : along.empty() ? before : after).push_back(dim);
  }
  const auto count = [&](const Dims& some) {
    int64_t product = 1;
    for (const int64_t dim : some) product *= shard.size(static_cast<int>(dim));
    return product;
  };
  return shard.Permute(before.Then(along).Then(after))
      .Contiguous()
      .Reshape({count(before), count(along), count(after)});
}

DTensor ReduceDims(std::string_view op, SumTerm kind, const DTensor& x, DimBits dims, double scale,
                   const Spec& out) {
  // With more, the grids would keep fewer bits than an f64 has.
  constexpr int64_t kMostF64Terms = int64_t{1} << 24;
  const int64_t terms = CountTerms(x, dims);
  if (x.dtype() == DType::kF64 && terms > kMostF64Terms) {
    Fail("{}: exact mode adds at most {} terms in f64, and a sum over {} has {}; use f32", op,
         kMostF64Terms, x.spec(), terms);
  }
  DTensor result = Context::Of(x).Empty(out);
  if (result.has_local()) {
    SharedSum{kind, terms, Peers::Along(x, dims), scale}.Run(LinesAlong(x.local(), dims),
                                                             result.local());
  }
  return result;
}

}  // namespace

DTensor Sum(std::string_view op, const DTensor& x, DimBits dims, double scale, const Spec& out) {
  return ReduceDims(op, SumTerm::kValue, x, dims, scale, out);
}

DTensor SumSquares(std::string_view op, const DTensor& x, DimBits dims, const Spec& out) {
  return ReduceDims(op, SumTerm::kSquare, x, dims, 1, out);
}

DTensor LogSumExp(std::string_view op, const DTensor& x, DimBits dims, const Spec& out) {
  return ReduceDims(op, SumTerm::kExp, x, dims, 1, out);
}

DTensor SumParts(const DTensor& x, AxisSet axes) {
  DTensor result = Context::Of(x).Empty(PlacedOn(x.spec(), axes, Replicate()));
  if (!result.has_local()) return result;
  SharedSum sum = {SumTerm::kValue, 1, Peers(x, axes)};
  for (int axis = 0; axis < x.mesh().ndim(); ++axis) {
    if (!InSet(axes, axis)) continue;
    sum.terms *= x.mesh().size(axis);
    if (x.spec().placement(axis).op() == ReduceOp::kAvg) sum.scale /= x.mesh().size(axis);
  }
  sum.Run(x.local().Contiguous().Reshape({1, 1, x.local().elements()}), result.local());
  // The grids know no -0. A plain sum gives it, in any order, just where all parts are -0.
  const Tensor& out = result.local();
  const Tensor plain = x.local().Clone(),
               agree = Tensor::Empty(out.device(), out.shape(), DType::kBool);
  sum.peers.AllReduce(plain, ReduceOp::kSum);
  out.device().Run(kernels::Binary{kernels::BinaryFn::kEq, plain, out, agree});
  out.device().Run(kernels::Where{agree, plain, out, out});
  return result;
}

// Each tensor's total has the same bits wherever it lies, and so has the sum of the totals.
DTensor SumAllSquares(Context& context, const std::vector<DTensor>& tensors,
                      const std::vector<bool>& counts, const DeviceMesh& mesh) {
  // No rank knows how many tensors the others have, so the grids have room for this many.
  constexpr int64_t kMostTensors = int64_t{1} << 20;
  constexpr DimBits kAllDims = ~DimBits{0};
  const DTensor result = context.Empty(Spec(mesh, {}, Placements(mesh.ndim(), Replicate()),
                                            DType::kF64, context.world().default_device()));
  Device& device = result.local().device();
  const Tensor totals = Tensor::Full(device, {1, std::ssize(tensors), 1}, 0, DType::kF64);
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    const DTensor& x = tensors[i];
    const Tensor total = Tensor::Empty(x.local().device(), {1, 1, 1}, DType::kF64);
    SharedSum{SumTerm::kSquare, x.shape().product(), Peers::Along(x, kAllDims)}.Run(
        LinesAlong(x.local(), kAllDims), total);
    if (counts[i]) device.Run(kernels::Copy{total.To(device), totals.Narrow(1, i, 1)});
  }
  SharedSum{SumTerm::kValue, kMostTensors, Peers(result, ~AxisSet{0})}.Run(totals, result.local());
  return result;
}

}  // namespace weft::internal::exact
