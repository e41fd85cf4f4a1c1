#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Unicode as the `tokenizers` library sees it. Its tables are older than utf8proc's and PCRE2's,
// and a model was trained with them, so newer characters are treated as the library treats them.
// All text here must be valid UTF-8.
namespace weft::internal {

struct NormalForm {
  bool compatibility = false;  // NFKC and NFKD.
  bool composed = false;       // NFC and NFKC.
};

// Appends `text` to `out` in that form, by the rules of Unicode 9.
void AppendNormalized(std::string_view text, NormalForm form, std::string& out);

// A regular expression for one punctuation mark of Unicode 8, or one ASCII symbol.
std::string PunctuationRegex();

// These take a text that is not empty.
std::string_view FirstCharacter(std::string_view text);
std::string_view LastCharacter(std::string_view text);
char32_t FirstCodePoint(std::string_view text);

// Unicode's White_Space property.
bool IsWhiteSpace(char32_t code);

// These return `text` without the characters at one end for which `drop` holds.
std::string_view TrimStart(std::string_view text, bool (*drop)(char32_t) = IsWhiteSpace);
std::string_view TrimEnd(std::string_view text, bool (*drop)(char32_t) = IsWhiteSpace);

}  // namespace weft::internal
