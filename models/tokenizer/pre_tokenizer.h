#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/metaspace.h"
#include "weft/models/tokenizer/normalizer.h"
#include "weft/models/tokenizer/pattern.h"

namespace weft::internal {

// Whether the file's "pre_tokenizer" has a ByteLevel step, so that its tokens spell bytes.
bool IsByteLevel(const Json& file);

// Cuts text into the words within which merges happen. Without steps, a text is one word.
class PreTokenizer {
 public:
  // What becomes of a pattern's matches.
  enum class Behavior : uint8_t {
    kIsolated,
    kRemoved,
    kMergedWithPrevious,
    kMergedWithNext,
    kContiguous
  };
  // Split, Digits and Punctuation are such a step, and ByteLevel and Metaspace may end in one.
  struct Cut {
    Pattern pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;  // Whether the stretches between the matches count as the matches.
  };

  // Reads the file's "pre_tokenizer". `add_prefix_space`, if given, replaces ByteLevel's.
  PreTokenizer(const Json& file, const std::optional<Json>& add_prefix_space);

  // One thread's working state.
  class Splitter {
   public:
    using OnWord = absl::FunctionRef<void(std::string_view)>;

    Splitter(const PreTokenizer& pre_tokenizer, Pattern::Matcher& matcher)
        : pre_tokenizer_(pre_tokenizer), matcher_(matcher) {}

    // The text is valid UTF-8 and not empty. So is each word, which lasts only for the call.
    void Split(Piece piece, OnWord on_word) { Apply(0, piece, on_word); }

   private:
    void Apply(size_t step, Piece piece, OnWord on_word);
    void ApplyCut(size_t step, Piece piece, OnWord on_word);
    std::string_view MarkSpaces(const Metaspace& metaspace, Piece piece);

    const PreTokenizer& pre_tokenizer_;
    Pattern::Matcher& matcher_;
    std::string prefixed_, marked_;
  };

 private:
  struct PrefixSpace {};

  void AddByteLevel(const Json& step, const std::optional<Json>& add_prefix_space);

  // There is at most one PrefixSpace and one Metaspace.
  std::vector<std::variant<Cut, PrefixSpace, Metaspace>> steps_;
};

}  // namespace weft::internal
