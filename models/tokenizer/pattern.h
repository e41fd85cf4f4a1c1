#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "weft/io/json.h"

namespace weft::internal {

// A Unicode regular expression from a tokenizer.json. Such files are written for Oniguruma, and
// weft runs PCRE2, so syntax that the two read differently is translated or refused. So is a
// pattern that can match nothing.
class Pattern {
 public:
  static Pattern Regex(const Json& text);
  static Pattern Literal(const Json& text);
  // From an object that has either a "String" or a "Regex".
  static Pattern Read(const Json& pattern);

  // One thread's working state, for any pattern.
  class Matcher {
   public:
    Matcher();
    // A copy has a state of its own, since nothing lasts from one call to the next.
    Matcher(const Matcher&) : Matcher() {}
    Matcher& operator=(const Matcher&) = delete;
    ~Matcher();

    // Where the first match at or after `from` begins and ends; both are text.size() if there is
    // none. `text` must be valid UTF-8. Throws rather than backtrack without end.
    std::pair<size_t, size_t> Find(const Pattern& pattern, std::string_view text, size_t from);

   private:
    struct State;
    std::unique_ptr<State> state_;
  };

 private:
  struct Code;

  Pattern(std::string_view text, uint32_t options, const Json& origin);

  std::shared_ptr<const Code> code_;
};

}  // namespace weft::internal
