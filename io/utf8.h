#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Unicode text. simdutf does the work, and its large header stays behind this one.
namespace weft::internal {

// Returns the offset of the first byte that is not part of a valid character, or npos.
size_t FindInvalidUtf8(std::string_view text);

// Returns `text` with U+FFFD for each invalid or incomplete sequence, as Python and Rust do.
std::string ReplaceInvalidUtf8(std::string_view text);

// Returns `text` without the start of a character that is cut off at its end.
std::string_view TrimPartialUtf8(std::string_view text);

size_t CountCharacters(std::string_view text);

// `text` must be valid.
std::string ToUtf8(std::u32string_view text);

// Makes text from a file fit for a one-line message: in quotes, escaped, and cut if it is long.
std::string Quoted(std::string_view text);

}  // namespace weft::internal
