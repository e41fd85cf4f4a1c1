#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/vocabulary.h"

namespace weft::internal {

// Byte-pair encoding. A word starts as one token per character, or per byte in a byte-level
// vocabulary. Then the neighbouring pair that comes first in the list of merges, and of those the
// leftmost, is joined, until no pair is listed.
class Bpe {
 public:
  // `model` is the file's "model". `vocabulary` holds that model's tokens alone.
  Bpe(const Json& model, const Vocabulary& vocabulary, bool byte_level);

  // Appends the ids of words to one list. It remembers where it put each short word's ids, since
  // most words come again.
  class Encoder {
   public:
    Encoder(const Bpe& bpe, std::vector<int64_t>& ids) : bpe_(bpe), ids_(ids) {}

    void Append(std::string_view word);

   private:
    void Encode(std::string_view word);

    const Bpe& bpe_;
    std::vector<int64_t>& ids_;
    absl::flat_hash_map<std::string, std::pair<size_t, size_t>> seen_;  // Begin and end in `ids_`.
    std::vector<int32_t> tokens_;
  };

 private:
  static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();
  struct Merge {
    int32_t rank = kNever;  // Its place in the list.
    int32_t id = -1;
  };
  class LongWord;

  void ReadMerges(const Json& merges, const Vocabulary& vocabulary);
  void Spell(std::string_view word, std::vector<int32_t>& tokens) const;
  bool SpellAsBytes(std::string_view character, std::vector<int32_t>& tokens) const;
  int32_t UnknownId(std::string_view word) const;
  Merge MergeOf(int32_t left, int32_t right) const;
  void MergeShortWord(std::vector<int32_t>& tokens) const;

  bool byte_level_;
  // The first tokens of a word: of each byte, or of each character. -1 stands for none.
  std::array<int32_t, 256> byte_ids_ = {};
  absl::flat_hash_map<char32_t, int32_t> character_ids_;
  // A character that has no token becomes its bytes' tokens, or else the unknown token, or else
  // nothing. SmolLM2 drops some control characters in this way.
  std::array<int32_t, 256> fallback_ids_ = {};
  std::string unknown_;
  std::optional<int32_t> unknown_id_;
  bool fuse_unknown_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  // With "ignore_merges", the words that are tokens as they stand.
  absl::flat_hash_map<std::string, int32_t> whole_words_;
};

}  // namespace weft::internal
