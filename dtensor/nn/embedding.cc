#include "weft/dtensor/nn/embedding.h"

#include <limits>

#include "weft/base/error.h"
#include "weft/dtensor/nn/parameter_state.h"
#include "weft/dtensor/ops/ops.h"
#include "weft/dtensor/ops/pointwise.h"
#include "weft/dtensor/ops/shard_statistics.h"

namespace weft::nn {
namespace {

std::optional<int64_t> FromStart(std::optional<int64_t> padding_row, int64_t rows) {
  if (!padding_row) return std::nullopt;
  if (*padding_row < -rows || *padding_row >= rows) {
    Fail("the padding row {} is outside an embedding of {} rows", *padding_row, rows);
  }
  return *padding_row + (*padding_row < 0 ? rows : 0);
}

DTensor LookUp(Embedding& layer, const DTensor& ids) {
  const Parameter& table = layer.weight();
  const std::optional<int64_t> padding = layer.padding_row();
  if (!table.sparse()) {
    return padding ? weft::Embedding(*table, ids, *padding) : weft::Embedding(*table, ids);
  }
  return SparseEmbedding(*table, ids, padding);
}

// A sparse table is not cast, so what was read from it is. A pending sum would be rounded in parts.
DTensor InComputeDType(Embedding& layer, const DTensor& rows) {
  const auto dtype = internal::ParameterState::Of(layer.weight()).layouts.compute_dtype;
  if (!layer.weight().sparse() || dtype.value_or(rows.dtype()) == rows.dtype()) return rows;
  return Cast(internal::Settled(rows), *dtype);
}

DTensor WholeZeros(const DTensor& beside, const Shape& shape, DType dtype) {
  const Placements whole(beside.mesh().ndim(), Replicate());
  return Full(beside.world(), Spec(beside.mesh(), shape, whole, dtype, beside.spec().device()), 0);
}

// Counts the bags that start at each id, and at the end. A wrong offset becomes an index outside a
// tensor, so that a GPU finds it with no wait.
DTensor CountStarts(const DTensor& starts, int64_t ids) try {
  const DTensor places = WholeZeros(starts, {ids + 1}, DType::kI64);
  IndexSelect(WholeZeros(starts, {1}, DType::kI64), 0, Slice(starts, 0, 0, 1));
  IndexSelect(places, 0, Slice(starts, 0, 1) - Slice(starts, 0, 0, -1));
  return Bincount(starts, ids + 1);
} catch (const Error& error) {
  throw Error(
      error.kind(),
      fmt::format("the offsets of bags must start at 0, never fall, and be at most the {} ids: {}",
                  ids, error.what()));
}

// Returns the number of each id's bag, placed like the ids.
DTensor BagOfEachId(const DTensor& ids, const DTensor& offsets) {
  const DTensor starts = Cast(offsets.Redistribute(offsets.spec().Replicated()), DType::kI64);
  const DTensor begun = Cumsum(CountStarts(starts, ids.size(0)), 0);
  return (Slice(begun, 0, 0, ids.size(0)) - 1).Redistribute(ids.placements());
}

// Adds the rows of [ids, ...] into the bags that start at `offsets`, and splits the sums like them.
DTensor SumAtOffsets(const DTensor& rows, const DTensor& ids, const DTensor& offsets) {
  const DTensor zeros = WholeZeros(ids, rows.shape().With(0, offsets.size(0)), rows.dtype());
  const DTensor sums = IndexAdd(zeros, 0, BagOfEachId(ids, offsets), rows);
  Placements placements = offsets.placements();
  for (int axis = 0; axis < ids.mesh().ndim(); ++axis) {
    if (placements[axis].is_replicate() && !ids.spec().placement(axis).is_shard()) {
      placements[axis] = sums.placements()[axis];
    }
  }
  return sums.Redistribute(placements);
}

}  // namespace

Embedding::Embedding(int64_t rows, int64_t width, const EmbeddingOptions& options)
    : padding_row_(FromStart(options.padding_row, rows)),
      weight_(AddParameter("weight", {rows, width},
                           padding_row_ ? options.init.WithZeroRow(*padding_row_) : options.init)) {
  if (options.sparse) weight_.SetSparse();
}

Module::Tensors Embedding::Forward(const Tensors& inputs) {
  return {InComputeDType(*this, LookUp(*this, Only(inputs)))};
}

Module::Tensors EmbeddingBag::Forward(const Tensors& inputs) {
  const bool weighed = inputs.size() > 1 && IsFloat(inputs.back().dtype());
  const bool ragged = inputs.size() == (weighed ? 3 : 2);
  if (inputs.empty() || inputs.size() > (weighed ? 3 : 2) || inputs[0].ndim() != (ragged ? 1 : 2) ||
      (ragged && inputs[1].ndim() != 1) ||
      (weighed && inputs.back().shape() != inputs[0].shape())) {
    std::string given;
    for (const DTensor& input : inputs) given += fmt::format(" {}{}", input.dtype(), input.shape());
    Fail(
        "the EmbeddingBag {:?} takes ids as [bags,n], or a vector of ids and one of offsets, and "
        "then perhaps a float weight for each id, but it got{}",
        path(), given.empty() ? " nothing" : given);
  }
  if ((weighed && mode_ != BagMode::kSum) || (ragged && mode_ == BagMode::kMax)) {
    Fail("the EmbeddingBag {:?} takes weights only for kSum, and no offsets for kMax", path());
  }
  const DTensor& ids = inputs[0];
  DTensor rows = LookUp(*this, ids);
  const DTensor counted = Unsqueeze(Ne(ids, padding_row().value_or(-1)), -1);
  if (mode_ == BagMode::kMax) {
    if (ids.size(1) == 0) return {InComputeDType(*this, Sum(rows, {1}))};
    rows = Where(counted, internal::Settled(rows), -std::numeric_limits<double>::infinity());
    return {InComputeDType(*this, Where(Any(counted, {1}), Max(rows, 1).values, 0))};
  }
  const auto sum = [&](const DTensor& x) {
    return ragged ? SumAtOffsets(x, ids, inputs[1]) : Sum(x, {1});
  };
  if (padding_row()) rows = internal::MultiplyParts(rows, Cast(counted, rows.dtype()));
  if (weighed) {
    rows = internal::MultiplyParts(rows, Unsqueeze(Cast(inputs.back(), rows.dtype()), -1));
  }
  DTensor bags = sum(rows);
  if (mode_ == BagMode::kMean) {
    const DTensor counts = internal::Settled(sum(Cast(counted, DType::kI64)));
    bags = internal::DivideParts(bags, Cast(Maximum(counts, 1), bags.dtype()));
  }
  return {InComputeDType(*this, bags)};
}

}  // namespace weft::nn
