#include "weft/models/decoder/cache_places.h"

#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/dtensor/context.h"

namespace weft::internal {

CachePlaces::CachePlaces(KeyValueCache& cache, int64_t width, std::vector<CacheRow> rows)
    : cache_(&cache), width_(width), rows_(std::move(rows)) {
  std::vector<bool> named(cache.rows());
  for (const auto& [row, tokens] : rows_) {
    const int64_t start = starts_.emplace_back(cache.length(row));
    if (named[row]) Fail("row {} of a key/value cache is named twice in one call", row);
    named[row] = true;
    if (tokens < 0 || tokens > width) {
      Fail("a row of {} positions cannot have {} tokens", width, tokens);
    }
    if (start + tokens > cache.capacity()) {
      Fail("row {} of a key/value cache holds {} of {} positions, so it has no room for {} more",
           row, start, cache.capacity(), tokens);
    }
  }
  for (const auto& [row, tokens] : rows_) cache.SetLength(row, cache.length(row) + tokens);
}

DecoderArguments CachePlaces::Arguments(World& world, const Spec& layout) const {
  DecoderArguments arguments = {.cache = cache_};
  bool aligned = true;
  for (size_t i = 0; i < rows_.size(); ++i) {
    arguments.cache_rows.push_back(rows_[i].row);
    if (rows_[i].tokens > 0)
      arguments.first_position = std::max(arguments.first_position, starts_[i]);
    aligned &= rows_[i].tokens == width_ && starts_[i] == starts_[0];
  }
  if (!aligned) arguments.positions = Positions(world, layout);
  return arguments;
}

DTensor CachePlaces::Positions(World& world, const Spec& layout) const {
  return Tabulated(world, layout, [&](int64_t row, int64_t column) {
    const int64_t padding = width_ - rows_[row].tokens;
    return column < padding ? -1 : starts_[row] + column - padding;
  });
}

DTensor Tabulated(World& world, const Spec& layout,
                  absl::FunctionRef<int64_t(int64_t row, int64_t column)> at) {
  Context& context = Context::Of(world);
  if (!layout.mesh().Contains(world.rank())) return context.Make(layout, {});
  const Box box = layout.BoxOf(world.rank());
  std::vector<int64_t> values;
  values.reserve(box.elements());
  for (int64_t row = 0; row < box.shape[0]; ++row) {
    for (int64_t column = 0; column < box.shape[1]; ++column) {
      values.push_back(at(box.offset[0] + row, box.offset[1] + column));
    }
  }
  return context.Make(layout, Tensor::FromVector(world.device(layout.device()), values, box.shape));
}

}  // namespace weft::internal
