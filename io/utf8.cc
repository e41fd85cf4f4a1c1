#include "weft/io/utf8.h"

#include <fmt/format.h>
#include <simdutf.h>

#include <algorithm>

namespace weft::internal {
namespace {

// `text` begins with an invalid sequence. One U+FFFD replaces its "maximal subpart", which is the
// longest start that continuation bytes could have completed.
size_t SizeOfMaximalSubpart(std::string_view text) {
  for (size_t size = std::min<size_t>(3, text.size()); size > 1; --size) {
    if (FindInvalidUtf8(std::string(text.substr(0, size)) + "\x80\x80") > 0) return size;
  }
  return 1;
}

}  // namespace

size_t FindInvalidUtf8(std::string_view text) {
  const simdutf::result result = simdutf::validate_utf8_with_errors(text.data(), text.size());
  return result.is_ok() ? std::string_view::npos : result.count;
}

std::string ReplaceInvalidUtf8(std::string_view text) {
  std::string out;
  while (true) {
    const size_t bad = FindInvalidUtf8(text);
    out += text.substr(0, bad);
    if (bad == std::string_view::npos) return out;
    out += "\uFFFD";
    text.remove_prefix(bad + SizeOfMaximalSubpart(text.substr(bad)));
  }
}

std::string_view TrimPartialUtf8(std::string_view text) {
  return text.substr(0, simdutf::trim_partial_utf8(text.data(), text.size()));
}

size_t CountCharacters(std::string_view text) {
  return simdutf::count_utf8(text.data(), text.size());
}

std::string ToUtf8(std::u32string_view text) {
  std::string out(4 * text.size(), 0);
  out.resize(simdutf::convert_utf32_to_utf8(text.data(), text.size(), out.data()));
  return out;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 120;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

}  // namespace weft::internal
