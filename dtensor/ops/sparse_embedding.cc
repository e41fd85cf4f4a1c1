#include <optional>

#include "weft/dtensor/autograd/node.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/exact/axes.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/indexing.h"
#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/dtensor/reshard.h"

namespace weft {
namespace {

DTensor LookUpInPlace(const DTensor& table, const DTensor& ids, std::optional<int64_t> padding) {
  const auto look_up = [&](const DTensor& at) {
    return padding ? Embedding(table, at, *padding) : Embedding(table, at);
  };
  // A lookup adds nothing up, so in exact mode it may mix the rows of a microbatch.
  const internal::exact::MicrobatchScope any_rows(internal::Context::Of(table), 0);
  if (ids.mesh() != table.mesh()) return look_up(ids);  // The op says what is wrong.
  Spec sent = ids.spec();
  for (int axis = 0; axis < ids.mesh().ndim(); ++axis) {
    if (table.spec().placement(axis).is_shard()) sent = sent.With(axis, Replicate());
  }
  if (sent == ids.spec()) return look_up(ids);
  const DTensor rows = look_up(ids.Redistribute(sent));
  Placements placements = ids.placements();
  for (int axis = 0; axis < ids.mesh().ndim(); ++axis) {
    if (!placements[axis].is_shard()) placements[axis] = rows.placements()[axis];
  }
  return rows.Redistribute(placements);
}

// Gives each rank all ids, and its own columns of all rows of `grad`.
internal::GradientRows ShareRows(const Spec& table, const DTensor& ids, const DTensor& grad,
                                 std::optional<int64_t> padding) {
  DTensor all = Cast(internal::Reshard(ids, ids.spec().Replicated()), DType::kI64);
  if (padding) all = Where(Eq(all, *padding + (*padding < 0 ? table.shape()[0] : 0)), -1, all);
  const DTensor wide = internal::CastShard(grad, Widened(grad.dtype()));
  const Spec columns =
      internal::SplitBy(wide.spec().Replicated(), grad.ndim() - 1, table.AxesOf(1));
  const Tensor values = internal::Reshard(wide, columns).local().Contiguous();
  const int64_t count = ids.shape().product();
  return {all.local().Contiguous().Reshape({count}),
          values.Reshape({count, values.size(values.ndim() - 1)})};
}

}  // namespace

DTensor SparseEmbedding(const DTensor& weight, const DTensor& ids,
                        std::optional<int64_t> padding_row) {
  const std::shared_ptr<internal::Node> leaf = internal::FindLeaf(weight);
  if (!internal::NeedsRecording({&weight, 1}) || leaf == nullptr || !leaf->hooks.empty() ||
      weight.spec().has_partial()) {
    return LookUpInPlace(weight, ids, padding_row);
  }
  // The dense graph is recorded and dropped, so that both ways save the same tensors. A wrapper's
  // copy of the table is a leaf only while it is recomputed.
  DTensor rows = LookUpInPlace(weight, ids, padding_row).Detach();
  leaf->looked_up_sparsely = true;
  internal::Record("sparse_embedding", {&weight, 1}, {&rows, 1},
                   [leaf, table = weight.spec(), ids = ids.Detach(), padding_row](
                       const std::vector<bool>& wanted, std::span<const DTensor> grads) {
                     if (wanted[0] && !leaf->frozen && grads[0].has_local()) {
                       leaf->grad_rows.push_back(ShareRows(table, ids, grads[0], padding_row));
                     }
                     return std::vector<DTensor>(1);
                   });
  return rows;
}

}  // namespace weft
