#include <absl/strings/str_replace.h>
#include <simdutf.h>

#include <algorithm>
#include <cstdint>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

// `bytes` begins with its byte order mark.
std::string FromUtf16(std::string_view bytes, bool little_endian, std::string_view source) {
  if (bytes.size() % 2 != 0) Fail("{} is cut off: its UTF-16 ends inside a character", source);
  const auto* units = reinterpret_cast<const char16_t*>(bytes.data()) + 1;
  const size_t count = bytes.size() / 2 - 1;
  std::string text(3 * count, '\0');
  const simdutf::result result =
      little_endian ? simdutf::convert_utf16le_to_utf8_with_errors(units, count, text.data())
                    : simdutf::convert_utf16be_to_utf8_with_errors(units, count, text.data());
  if (result.is_err()) {
    Fail("{} is not valid UTF-16: an unpaired surrogate at offset {}", source,
         2 + 2 * result.count);
  }
  text.resize(result.count);
  return text;
}

}  // namespace

std::string DecodeText(std::string bytes, std::string_view source) {
  const simdutf::encoding_type encoding = simdutf::BOM::check_bom(bytes.data(), bytes.size());
  if (encoding == simdutf::UTF32_LE || encoding == simdutf::UTF32_BE) {
    Fail("{} is UTF-32; save it with the encoding UTF-8", source);
  } else if (encoding == simdutf::UTF16_LE || encoding == simdutf::UTF16_BE) {
    bytes = FromUtf16(bytes, encoding == simdutf::UTF16_LE, source);
  } else if (const size_t bad = FindInvalidUtf8(bytes); bad != std::string_view::npos) {
    Fail("{} is not UTF-8: byte 0x{:02X} at offset {} (line {}); save it with the encoding UTF-8",
         source, static_cast<uint8_t>(bytes[bad]), bad,
         1 + std::count(bytes.data(), bytes.data() + bad, '\n'));
  } else {
    bytes.erase(0, simdutf::BOM::bom_byte_size(encoding));
  }
  absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &bytes);
  return bytes;
}

}  // namespace weft::internal
