#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <vector>

#include "weft/comm/world.h"
#include "weft/models/decoder/key_value_cache.h"

namespace weft::internal {

// Where the tokens of one call go in a cache. Each stage of a pipeline makes its arguments from it.
class CachePlaces {
 public:
  // Lengthens the cache's rows, as KeyValueCache::Append does. The input has `width` positions.
  CachePlaces(KeyValueCache& cache, int64_t width, std::vector<CacheRow> rows);

  Shape shape() const { return {std::ssize(rows_), width_}; }

  // `layout` is that of the ids. Positions are left out if first_position says all.
  DecoderArguments Arguments(World& world, const Spec& layout) const;
  DTensor Positions(World& world, const Spec& layout) const;

 private:
  KeyValueCache* cache_;
  int64_t width_;
  std::vector<CacheRow> rows_;
  std::vector<int64_t> starts_;  // The position of each row's first token.
};

// Returns an i64 matrix whose elements are at(row, column). A rank computes only its own.
DTensor Tabulated(World& world, const Spec& layout,
                  absl::FunctionRef<int64_t(int64_t row, int64_t column)> at);

}  // namespace weft::internal
