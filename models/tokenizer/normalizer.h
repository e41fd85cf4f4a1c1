#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/pattern.h"
#include "weft/models/tokenizer/replacement.h"
#include "weft/models/tokenizer/unicode.h"

namespace weft::internal {

// A part of a text on its way to becoming words.
struct Piece {
  Piece Part(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), head > begin ? head - begin : 0};
  }

  std::string_view text;
  // How many of its first bytes stand for the first character of the whole text. Metaspace's scheme
  // "first" marks only a piece that has some.
  size_t head = 0;
};

// Rewrites text before it is cut into words: Unicode's normal forms, Replace and Prepend.
class Normalizer {
 public:
  // Reads the file's "normalizer".
  explicit Normalizer(const Json& file);

  // The result may be empty. It lies in `piece` or in `buffer`.
  Piece Apply(Piece piece, Pattern::Matcher& matcher, std::string& buffer) const;

 private:
  std::vector<std::variant<NormalForm, Replacement, std::string>> steps_;  // A string is prepended.
};

}  // namespace weft::internal
