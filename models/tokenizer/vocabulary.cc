#include "weft/models/tokenizer/vocabulary.h"

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/unicode.h"

namespace weft::internal {
namespace {

// Printable Latin-1 bytes stand for themselves, and the other 68 take U+0100 onward.
struct Alphabet {
  constexpr Alphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> characters = {};
  std::array<int, 256 + 68> bytes = {};  // By character; -1 if it is not in the alphabet.
};
constexpr Alphabet kAlphabet;

}  // namespace

std::string BytesSpelledBy(std::string_view spelling) {
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const char32_t code = FirstCodePoint(rest);
    if (code >= kAlphabet.bytes.size() || kAlphabet.bytes[code] < 0) return std::string(spelling);
    bytes += static_cast<char>(kAlphabet.bytes[code]);
    rest.remove_prefix(FirstCharacter(rest).size());
  }
  return bytes;
}

std::string SpellBytes(std::string_view bytes) {
  std::u32string spelling;
  for (const char byte : bytes) spelling += kAlphabet.characters[static_cast<uint8_t>(byte)];
  return ToUtf8(spelling);
}

std::string FallbackToken(char byte) {
  return fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte));
}

std::optional<char> ByteOfFallbackToken(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

Vocabulary::Vocabulary(const Json& vocab, bool byte_level) {
  const std::vector<Json::Member> tokens = vocab.members();
  if (tokens.empty()) vocab.Refuse("is empty");
  ids_.reserve(tokens.size());
  for (const auto& [spelling, id] : tokens) Add(spelling, id);
  // A program that rewrites characters ruins the alphabet, and the space's "Ġ" shows how.
  if (!byte_level || IdOf(SpellBytes(" "))) return;
  if (IdOf("G\u0307")) vocab.Refuse("was changed by Unicode normalisation; use the original file");
  if (IdOf("\u00C4\u00A0")) vocab.Refuse("was saved in a wrong encoding; use the original file");
}

int32_t Vocabulary::Add(const std::string& spelling, const Json& id) {
  const auto number = static_cast<int32_t>(id.AsInt(0, kMaxTokens - 1));
  const auto [known, is_new] = ids_.emplace(spelling, number);
  if (known->second != number) {
    id.Refuse(fmt::format("is {}, but {} has the id {}", number, Quoted(spelling), known->second));
  }
  if (!is_new) return number;
  if (number >= size()) spellings_.resize(number + 1);
  if (!spellings_[number].empty()) {
    id.Refuse(
        fmt::format("is {}, which is already the id of {}", number, Quoted(spellings_[number])));
  }
  spellings_[number] = spelling;
  return number;
}

std::optional<int32_t> Vocabulary::IdOf(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Vocabulary::SpellingOf(int64_t id) const {
  return id >= 0 && id < size() ? spellings_[id] : std::string_view();
}

}  // namespace weft::internal
