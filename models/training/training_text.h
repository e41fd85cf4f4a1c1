#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/models/tokenizer/tokenizer.h"

namespace weft::internal {

// A text file as tokens.
struct TrainingText {
  static constexpr int64_t kMaxBytes = int64_t{1} << 30;

  // Encodings and line ends are DecodeText's. Throws if the file is JSON, compressed or binary,
  // or if a token is not below `vocabulary`.
  static TrainingText Load(const std::string& path, const Tokenizer& tokenizer, int64_t vocabulary);

  // Throws unless it fills one batch.
  void CheckLength(int64_t batch, int64_t sequence) const;

  // Where a run goes on in rows of `sequence`, after reading `tokens_read` over all its passes in
  // rows of `earlier_sequence`: in the same pass, at the first whole row that it has not reached.
  int64_t TokensReadAs(int64_t sequence, int64_t tokens_read, int64_t earlier_sequence) const;

  std::string path;
  std::vector<int64_t> tokens;
  uint32_t checksum = 0;  // Of the tokens.
};

// Cuts tokens into the rows of a run. Row r holds tokens r * sequence to (r + 1) * sequence, both
// included. After the last whole row, the next pass over the text begins.
class TextRows {
 public:
  // With a seed, each pass takes the rows in an order of its own.
  TextRows(std::span<const int64_t> tokens, int64_t sequence, std::optional<uint64_t> shuffle_seed);

  std::span<const int64_t> Row(int64_t row);

 private:
  void Shuffle(int64_t pass);

  std::span<const int64_t> tokens_;
  int64_t sequence_, rows_;
  std::optional<uint64_t> seed_;
  int64_t shuffled_pass_ = -1;
  std::vector<int64_t> order_;
};

}  // namespace weft::internal
