#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "weft/dtensor/dtensor.h"

namespace weft {

// The keys and values of the positions that a model has read. It belongs to the caller, so one
// model can serve several. Its tensors never change shape, so every token runs the same plans.
class KeyValueCache {
 public:
  // `capacity` is the number of positions that it holds.
  explicit KeyValueCache(int64_t capacity) : capacity_(capacity) {}

  // Stores one block's keys and values, which are [batch, positions, kv_heads, dim], from
  // `first_position` on. Returns all that it holds for the block. Throws if there is no room.
  std::pair<DTensor, DTensor> Update(int64_t block, int64_t first_position, const DTensor& keys,
                                     const DTensor& values);
  // This form stores each at its own position. `positions` are integers of [batch, positions], or
  // with a batch of 1. Those of a row must differ, and one outside the capacity is a bad index.
  std::pair<DTensor, DTensor> Update(int64_t block, const DTensor& positions, const DTensor& keys,
                                     const DTensor& values);

 private:
  std::pair<DTensor, DTensor>& Block(int64_t block, const DTensor& keys);

  int64_t capacity_;
  std::vector<std::pair<DTensor, DTensor>> blocks_;
};

// Which keys a query sees.
struct AttentionMask {
  // A query sees the keys up to its own position, and otherwise all. A cache needs a causal mask.
  bool causal = true;
  // These are optional, and mean what they do in AttentionOptions.
  DTensor lengths, documents;
};

// What a LanguageModel, or any of its layers, may be called with beside its input:
//
//   model(ids, nn::Arguments(DecoderArguments{.first_position = 7, .cache = &cache}));
//
// Its tensors must lie on the mesh and device of the layers that are called.
struct DecoderArguments {
  // The position of the input's first token.
  int64_t first_position = 0;
  AttentionMask mask;
  // Without a cache, the input's tokens see only each other.
  KeyValueCache* cache = nullptr;
  // The head computes the logits of the last position alone.
  bool last_only = false;
  // Each token's position, as integers of [batch, positions] or with a batch of 1. If this is
  // defined, it replaces first_position, which then only tells a dry run how much work to expect.
  DTensor positions;
};

}  // namespace weft
