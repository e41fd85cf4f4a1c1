#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/settings.h"
#include "weft/models/tokenizer/vocabulary.h"

namespace weft::internal {

// The tokens that are cut out of a text before anything else is done to it.
class AddedTokens {
 public:
  using OnText = absl::FunctionRef<void(std::string_view)>;
  using OnToken = absl::FunctionRef<void(int32_t)>;

  // Reads the file's "added_tokens" and those of the settings, and adds them to `vocabulary`.
  AddedTokens(const Json& file, const TokenizerSettings& settings, Vocabulary& vocabulary);

  // Reports, in order, the tokens in `text` and the non-empty stretches between them.
  void Split(std::string_view text, OnText on_text, OnToken on_token) const;

  bool IsSpecial(int64_t id) const { return special_.contains(id); }

 private:
  // Finds the leftmost token, and of those the longest.
  class Trie {
   public:
    // In place of an id: the token stays in the text, and no other is found inside it.
    static constexpr int32_t kLeftAsText = std::numeric_limits<int32_t>::max();

    void Add(std::string_view token, int32_t id);
    void Split(std::string_view text, OnText on_text, OnToken on_token) const;

   private:
    std::array<bool, 256> is_first_byte_ = {};
    absl::flat_hash_map<std::pair<int32_t, char>, int32_t> edges_;  // The root is node 0.
    std::vector<int32_t> ids_ = {-1};  // By node: the token that ends there, or -1.
  };

  // The format finds tokens marked "normalized" only in what the others have left.
  Trie raw_, normalized_;
  absl::flat_hash_set<int64_t> special_;
};

}  // namespace weft::internal
