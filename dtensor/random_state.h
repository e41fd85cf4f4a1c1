#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "weft/base/box.h"
#include "weft/dtensor/scopes.h"
#include "weft/kernels/kernel_args.h"

namespace weft::internal {

// One draw of a whole tensor of random numbers. An op keeps it as a Runtime argument, and its
// gradient draws the same numbers again.
struct RandomDraw {
  uint64_t key = 0;
  int64_t first = 0;  // Where the tensor starts among the elements that the whole batch would draw.

  // For the shard at `offset` of a tensor of the global `shape`.
  kernels::RandomPlace PlaceAt(const Shape& shape, const Dims& offset) const;
};

// The same in every process, unlike Abseil's hashes.
uint64_t StableHash(std::string_view text);

// The draw that initialises the parameter with this NameClaim::Key, whatever was drawn before.
RandomDraw NamedDraw(uint64_t seed, uint64_t name_key);

// See RandomPosition.
struct RandomState {
  RandomPosition position;
  uint64_t path = 0;
  std::unordered_map<uint64_t, uint64_t> draws_by_path;

  uint64_t NextKey(uint64_t seed);
  // RandomDraw::first for a tensor of this shape. Throws, naming `op`, if the shape does not show
  // which of its elements belong to which rows.
  int64_t FirstElement(std::string_view op, const Shape& shape) const;
};

}  // namespace weft::internal
