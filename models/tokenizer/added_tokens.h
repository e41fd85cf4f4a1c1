#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/normalizer.h"
#include "weft/models/tokenizer/pattern.h"
#include "weft/models/tokenizer/settings.h"
#include "weft/models/tokenizer/vocabulary.h"

namespace weft::internal {

// The tokens that are cut out of a text before it is split into words.
class AddedTokens {
 public:
  using OnText = absl::FunctionRef<void(Piece)>;
  // `end` is the offset in the piece at which the token's own text ends.
  using OnToken = absl::FunctionRef<void(int32_t id, size_t end)>;

  // Reads the file's "added_tokens" and those of the settings, and adds them to `vocabulary`.
  AddedTokens(const Json& file, const TokenizerSettings& settings, const Normalizer& normalizer,
              Vocabulary& vocabulary);

  // These report, in order, the tokens in a piece and the non-empty stretches between them. The
  // format finds tokens marked "normalized" only in what the others have left, once it is
  // normalized.
  void SplitRaw(Piece piece, Pattern::Matcher& matcher, OnText on_text, OnToken on_token) const {
    Split(raw_, piece, matcher, on_text, on_token);
  }
  void SplitNormalized(Piece piece, Pattern::Matcher& matcher, OnText on_text,
                       OnToken on_token) const {
    Split(normalized_, piece, matcher, on_text, on_token);
  }

  bool IsSpecial(int64_t id) const { return special_.contains(id); }

 private:
  struct Token {
    int32_t id;
    TokenFlags flags;
  };

  class Trie {
   public:
    struct Match {
      size_t begin, end;
      const Token* token;  // Null if there is no match.
    };

    // Of tokens with the same text, the first one added is found.
    void Add(std::string_view text, Token token);
    // Finds the leftmost token at or after `from`, and of those the longest.
    Match Find(std::string_view text, size_t from) const;

   private:
    std::array<bool, 256> is_first_byte_ = {};
    absl::flat_hash_map<std::pair<int32_t, char>, int32_t> edges_;  // The root is node 0.
    std::vector<std::optional<Token>> tokens_ = {std::nullopt};  // By the node at which they end.
  };

  void Split(const Trie& trie, Piece piece, Pattern::Matcher& matcher, OnText on_text,
             OnToken on_token) const;
  bool TouchesWord(std::string_view text, Trie::Match match, Pattern::Matcher& matcher) const;

  Trie raw_, normalized_;
  Pattern word_character_;
  bool split_special_tokens_;
  absl::flat_hash_set<int64_t> special_;
};

}  // namespace weft::internal
