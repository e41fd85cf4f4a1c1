#include "weft/models/decoder/key_value_cache.h"

#include "weft/base/error.h"
#include "weft/dtensor/context.h"
#include "weft/dtensor/ops/creation.h"
#include "weft/dtensor/ops/elementwise.h"
#include "weft/dtensor/ops/shape_ops.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/copy.h"
#include "weft/kernels/builtin/place_rows.h"
#include "weft/models/decoder/cache_places.h"

namespace weft {
namespace {

constexpr const char* kCache = "key/value cache";
constexpr int64_t kMaxRows = 1 << 20;

// A rank holds all the positions of its rows and heads.
Spec WithWholePositions(Spec spec) {
  if (spec.has_partial()) spec = spec.Reduced();
  while (!spec.AxesOf(1).empty()) spec = spec.With(spec.AxesOf(1).back(), Replicate());
  return spec;
}

// Returns the positions of the rows that this rank holds of `keys`.
Tensor OwnPositions(const DTensor& positions, const DTensor& keys) {
  Placements placements = keys.placements();
  for (Placement& placement : placements) {
    if (!placement.is_shard() || placement.dim() != 0) placement = Replicate();
  }
  const Shape shape = keys.shape().Slice(0, 2);
  DTensor own = Cast(positions, DType::kI64);
  if (own.shape() != shape) own = Expand(own, shape);
  if (own.placements() != placements)
    own = internal::Reshard(own, own.spec().With(placements), kCache);
  return own.local().Contiguous();
}

// Returns where the rows that this rank holds of the input begin in its shard of the cache.
int64_t FirstOwnRow(const std::vector<int64_t>& rows, const DTensor& fresh, const DTensor& stored) {
  const Box input = fresh.box(), held = stored.box();
  if (rows.empty() || input.shape[0] == 0) return 0;
  const int64_t first = rows[input.offset[0]] - held.offset[0];
  for (int64_t i = 0; i < input.shape[0]; ++i) {
    const int64_t row = rows[input.offset[0] + i];
    if (row - held.offset[0] == first + i && first >= 0 && first + i < held.shape[0]) continue;
    FailRun(
        "{}: row {} of the input is for row {}, but this rank's rows of the input must be "
        "neighbours among the {} from row {} on, which it holds",
        kCache, input.offset[0] + i, row, held.shape[0], held.offset[0]);
  }
  return first;
}

}  // namespace

KeyValueCache::KeyValueCache(int64_t capacity, int64_t rows) : capacity_(capacity) {
  if (capacity < 1 || rows < 1 || rows > kMaxRows) {
    Fail("a {} needs from 1 to {} rows of at least 1 position, not {} of {}", kCache, kMaxRows,
         rows, capacity);
  }
  lengths_.resize(rows);
}

void KeyValueCache::CheckRow(int64_t row) const {
  if (row < 0 || row >= rows()) Fail("a {} of {} rows has no row {}", kCache, rows(), row);
}

int64_t KeyValueCache::length(int64_t row) const {
  CheckRow(row);
  return lengths_[row];
}

void KeyValueCache::SetLength(int64_t row, int64_t length) {
  CheckRow(row);
  if (length < 0 || length > capacity_) {
    Fail("a row of a {} of {} positions cannot hold {}", kCache, capacity_, length);
  }
  lengths_[row] = length;
}

DecoderArguments KeyValueCache::Append(const DTensor& ids, const std::vector<CacheRow>& rows) {
  if (ids.ndim() != 2 || ids.size(0) != std::ssize(rows)) {
    Fail("{}: {} rows are named, so the ids must be [{},positions], not {}", kCache, rows.size(),
         rows.size(), ids.spec());
  }
  return internal::CachePlaces(*this, ids.size(1), rows)
      .Arguments(ids.world(), WithWholePositions(ids.spec().With(DType::kI64)));
}

void KeyValueCache::CheckCall(const DecoderArguments& call, const DTensor& keys) const {
  if (keys.ndim() != 4) Fail("{}: keys and values must have 4 dims: {}", kCache, keys.spec());
  if (keys.requires_grad())
    Fail("no gradient passes through a {}, so it needs a NoGradScope", kCache);
  const int64_t named = call.cache_rows.empty() ? rows() : std::ssize(call.cache_rows);
  if (keys.size(0) != named) {
    Fail("the call is for {} rows of a {}, but its input has {}", named, kCache, keys.size(0));
  }
  if (const DTensor& positions = call.positions; positions.defined()) {
    const Shape shape = keys.shape().Slice(0, 2);
    if (!IsInteger(positions.dtype()) || positions.mesh() != keys.mesh() ||
        positions.spec().device() != keys.spec().device() ||
        (positions.shape() != shape && positions.shape() != shape.With(0, 1))) {
      Fail("{}: the positions must be integers of shape {} or {} that lie where {} does, not {}",
           kCache, shape, shape.With(0, 1), keys.spec(), positions.spec());
    }
  } else if (call.first_position < 0 || call.first_position > capacity_ - keys.size(1)) {
    Fail("a {} of {} positions has no room for {} from position {} on", kCache, capacity_,
         keys.size(1), call.first_position);
  }
}

std::pair<DTensor, DTensor> KeyValueCache::Update(int64_t block, const DecoderArguments& call,
                                                  const DTensor& keys, const DTensor& values) {
  if (block < 0) Fail("a {} has no block {}", kCache, block);
  CheckCall(call, keys);
  CheckCall(call, values);
  if (std::ssize(blocks_) <= block) blocks_.resize(block + 1);
  auto& [all_keys, all_values] = blocks_[block];
  return {Store(all_keys, call, keys), Store(all_values, call, values)};
}

// This is no op, because an op's result is never a view of what a later op writes to.
DTensor KeyValueCache::Store(DTensor& stored, const DecoderArguments& call,
                             const DTensor& given) const {
  internal::Context& context = internal::Context::Of(given);
  const DTensor fresh = internal::Reshard(given, WithWholePositions(given.spec()), kCache);
  const Spec view = fresh.spec().WithShape(fresh.shape().With(1, capacity_));
  if (!fresh.has_local()) return context.Make(view, {});
  const Spec whole =
      view.shape()[0] == rows() ? view : view.WithShape(view.shape().With(0, rows()));
  // Zeros, and not garbage, because a library may multiply a hidden value by a weight of 0.
  if (!stored.defined()) stored = Full(fresh.world(), whole, 0);
  if (stored.spec() != whole) {
    Fail("a {} that holds {} cannot take {}", kCache, stored.spec(), fresh.spec());
  }
  const Tensor& local = fresh.local();
  const Tensor own =
      stored.local().Narrow(0, FirstOwnRow(call.cache_rows, fresh, stored), local.size(0));
  if (call.positions.defined()) {
    const auto merged = [](const Tensor& x) {
      return x.Reshape({x.size(0), x.size(1), x.size(2) * x.size(3)});
    };
    const Tensor positions = OwnPositions(call.positions, fresh);
    if (local.elements() > 0) {
      own.device().Run(
          kernels::PlaceRows{merged(local.Contiguous()), positions, kCache, merged(own)});
    }
  } else if (local.elements() > 0) {
    own.device().Run(kernels::Copy{local, own.Narrow(1, call.first_position, local.size(1))});
  }
  return context.Make(view, own);
}

}  // namespace weft
