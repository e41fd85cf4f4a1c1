#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "weft/dtensor/dtensor.h"
#include "weft/models/decoder/arguments.h"

namespace weft {

// Says that a row of a model's input goes on from a row of a cache, and how many tokens it has.
// They stand at the end of the input's row, after any padding.
struct CacheRow {
  int64_t row, tokens;
};

// The keys and values of the texts that a model has read, one text in each row. It belongs to the
// caller, so one model can serve several. Its memory is allocated by the first call, laid out as
// the keys are, and never changes shape. Every rank keeps the same lengths.
//
//   KeyValueCache cache(/*capacity=*/100, /*rows=*/2);
//   logits = model(ids, nn::Arguments(cache.Append(ids, {{0, 7}, {1, 3}})));
class KeyValueCache {
 public:
  // `capacity` is the number of positions in a row.
  explicit KeyValueCache(int64_t capacity, int64_t rows = 1);
  KeyValueCache(KeyValueCache&&) = default;
  KeyValueCache& operator=(KeyValueCache&&) = default;

  int64_t capacity() const { return capacity_; }
  int64_t rows() const { return std::ssize(lengths_); }
  // How many tokens a row holds, which is the position of its next one.
  int64_t length(int64_t row) const;
  // A length of 0 frees the row for another text, and any shorter one takes tokens back.
  void SetLength(int64_t row, int64_t length);

  // Adds the tokens of `ids`, [batch, positions], to the rows' lengths, and returns the arguments
  // of the call that must now read them. If a row has no room, it throws and changes nothing.
  DecoderArguments Append(const DTensor& ids, const std::vector<CacheRow>& rows);

  // This is for an attention layer. It stores one block's keys and values, which are [batch,
  // positions, kv_heads, dim], where `call` says. It returns the whole of those rows, as views that
  // later updates change. No gradient passes through it.
  std::pair<DTensor, DTensor> Update(int64_t block, const DecoderArguments& call,
                                     const DTensor& keys, const DTensor& values);

 private:
  void CheckRow(int64_t row) const;
  void CheckCall(const DecoderArguments& call, const DTensor& keys) const;
  DTensor Store(DTensor& stored, const DecoderArguments& call, const DTensor& given) const;

  int64_t capacity_;
  std::vector<int64_t> lengths_;
  std::vector<std::pair<DTensor, DTensor>> blocks_;
};

}  // namespace weft
