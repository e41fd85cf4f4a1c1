#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json.h"
#include "weft/models/tokenizer/pattern.h"

namespace weft::internal {

// Cuts text into the words within which merges happen: any Split and Digits steps, and last a
// ByteLevel step.
class PreTokenizer {
 public:
  // Reads the file's "pre_tokenizer". `add_prefix_space`, if given, replaces ByteLevel's.
  PreTokenizer(const Json& file, const std::optional<Json>& add_prefix_space);

  // One thread's working state.
  class Splitter {
   public:
    using OnWord = absl::FunctionRef<void(std::string_view)>;

    explicit Splitter(const PreTokenizer& steps) : steps_(steps) {}

    // `text` is valid UTF-8 and not empty. So is each word, which lasts only for the call.
    void Split(std::string_view text, OnWord on_word) { Apply(0, text, on_word); }

   private:
    void Apply(size_t step, std::string_view text, OnWord on_word);

    const PreTokenizer& steps_;
    Pattern::Matcher matcher_;
    std::string prefixed_;
  };

 private:
  // Each cuts at both ends of its matches.
  std::vector<Pattern> patterns_;
  // How many of the patterns come before ByteLevel, which may have one of its own.
  size_t byte_level_at_ = 0;
  bool add_prefix_space_ = false;
};

}  // namespace weft::internal
