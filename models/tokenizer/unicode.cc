#include "weft/models/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

struct CodeRange {
  char32_t first, last;
};

// Every character of Unicode 10 to 17 that takes part in normalization is in these ranges, and no
// older one that does.
constexpr CodeRange kNewerThanNormalization[] = {
    {0x07FD, 0x07FD},   {0x0897, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},
    {0x0D3B, 0x0D3C},   {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1AEB},
    {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},
    {0xAB69, 0xAB69},   {0x105C9, 0x107BA}, {0x10D24, 0x10F85}, {0x11070, 0x11070},
    {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x11A99},
    {0x11D42, 0x1612F}, {0x16D63, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E6F5},
    {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};

// Every punctuation mark of Unicode 9 to 17 is in these ranges, and no older one.
constexpr CodeRange kNewerThanPunctuation[] = {
    {0x061D, 0x061D},   {0x09FD, 0x0A76},   {0x0C77, 0x0C84},   {0x1B4E, 0x1B4F},
    {0x1B7D, 0x1B7F},   {0x2E43, 0x2E5D},   {0x10D6E, 0x10F89}, {0x113D4, 0x1145D},
    {0x11660, 0x116B9}, {0x1183B, 0x11FFF}, {0x12FF1, 0x12FF2}, {0x16D6D, 0x16FE2},
    {0x1E5FF, 0x1E95F}};

bool IsNewerThanNormalization(char32_t code) {
  const auto* range = std::ranges::lower_bound(kNewerThanNormalization, code, {}, &CodeRange::last);
  return range != std::end(kNewerThanNormalization) && range->first <= code;
}

bool IsAscii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// Normalizes the characters between two places across which nothing moves or combines.
class NormalizingBuffer {
 public:
  NormalizingBuffer(NormalForm form, std::string& out) : form_(form), out_(out) {}

  void Add(char32_t code) {
    int32_t parts[32];  // The longest decomposition has 18 characters.
    const auto options = static_cast<utf8proc_option_t>(
        UTF8PROC_DECOMPOSE | (form_.compatibility ? UTF8PROC_COMPAT : 0));
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts, std::size(parts),
                                               options, nullptr);
    codes_.insert(codes_.end(), parts, parts + count);
  }

  void Flush() {
    // utf8proc's own ordering of marks takes quadratic time on a long run.
    for (auto run = codes_.begin(); run != codes_.end();) {
      const auto end =
          std::find_if(run, codes_.end(), [](int32_t code) { return CombiningClass(code) == 0; });
      if (end - run > 1) std::ranges::stable_sort(run, end, {}, CombiningClass);
      run = end == run ? end + 1 : end;
    }
    if (form_.composed) {
      codes_.resize(utf8proc_normalize_utf32(
          codes_.data(), std::ssize(codes_),
          static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
    }
    for (const int32_t code : codes_) {
      uint8_t bytes[4];
      out_.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(code, bytes));
    }
    codes_.clear();
  }

 private:
  NormalForm form_;
  std::string& out_;
  std::vector<int32_t> codes_;
};

}  // namespace

void AppendNormalized(std::string_view text, NormalForm form, std::string& out) {
  NormalizingBuffer buffer(form, out);
  while (!text.empty()) {
    // ASCII stays as it is, but the last letter of a run may combine with a mark after it.
    const size_t ascii = std::ranges::find_if_not(text, IsAscii) - text.begin();
    if (ascii > 1) {
      buffer.Flush();
      out += text.substr(0, ascii - 1);
      text.remove_prefix(ascii - 1);
    }
    const std::string_view character = FirstCharacter(text);
    if (const char32_t code = FirstCodePoint(character); IsNewerThanNormalization(code)) {
      buffer.Flush();
      out += character;
    } else {
      buffer.Add(code);
    }
    text.remove_prefix(character.size());
  }
  buffer.Flush();
}

std::string PunctuationRegex() {
  std::u32string newer;
  for (const auto [first, last] : kNewerThanPunctuation) newer += {first, U'-', last};
  // U+166D and U+111C9 have since moved to other categories.
  return "(?![" + ToUtf8(newer) + "])[\\p{P}$+<=>^`|~\u166D\U000111C9]";
}

std::string_view FirstCharacter(std::string_view text) {
  return text.substr(0, std::max(1, std::countl_one(static_cast<uint8_t>(text[0]))));
}

std::string_view LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (std::countl_one(static_cast<uint8_t>(text[start])) == 1) --start;
  return text.substr(start);
}

char32_t FirstCodePoint(std::string_view text) {
  int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return code;
}

bool IsWhiteSpace(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string_view TrimStart(std::string_view text, bool (*drop)(char32_t)) {
  while (!text.empty() && drop(FirstCodePoint(text))) {
    text.remove_prefix(FirstCharacter(text).size());
  }
  return text;
}

std::string_view TrimEnd(std::string_view text, bool (*drop)(char32_t)) {
  while (!text.empty() && drop(FirstCodePoint(LastCharacter(text)))) {
    text.remove_suffix(LastCharacter(text).size());
  }
  return text;
}

}  // namespace weft::internal
