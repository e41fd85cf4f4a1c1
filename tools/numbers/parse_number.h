#pragma once

#include <absl/strings/ascii.h>

#include <charconv>
#include <optional>
#include <string_view>

namespace weft::internal {

// Reads a decimal number that a person typed: "-12" or "+007", and for a floating-point T also
// "0.5", "1e-3", "inf" or "nan". White space around it is dropped. Any other text gives nothing:
// an empty one, one with separators or in hexadecimal, and a number that T cannot hold.
template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

}  // namespace weft::internal
