#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "weft/io/json.h"
#include "weft/models/tokenizer/pattern.h"

namespace weft::internal {

// A Replace step of a normalizer or of a decoder.
class Replacement {
 public:
  // `growth` is the factor by which the steps before this one can lengthen a text, and is updated.
  // A step that takes it past the limit is refused.
  Replacement(const Json& step, size_t& growth);

  // Appends `text` to `out` with every match replaced. Returns how many of the new bytes come from
  // the first `head` bytes of `text` alone.
  size_t Append(std::string_view text, Pattern::Matcher& matcher, std::string& out,
                size_t head = 0) const;

 private:
  Pattern pattern_;
  std::string content_;
};

}  // namespace weft::internal
