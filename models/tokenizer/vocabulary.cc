#include "weft/models/tokenizer/vocabulary.h"

#include <fmt/format.h>

#include <array>

#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"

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

// A spelling with a character outside the alphabet, as added tokens may have, stands for itself.
std::string BytesSpelledBy(std::string_view spelling) {
  std::string bytes;
  for (const char32_t code : ToUtf32(spelling)) {
    if (code >= kAlphabet.bytes.size() || kAlphabet.bytes[code] < 0) return std::string(spelling);
    bytes += static_cast<char>(kAlphabet.bytes[code]);
  }
  return bytes;
}

}  // namespace

std::string SpellBytes(std::string_view bytes) {
  std::u32string spelling;
  for (const char byte : bytes) spelling += kAlphabet.characters[static_cast<uint8_t>(byte)];
  return ToUtf8(spelling);
}

Vocabulary::Vocabulary(const Json& vocab) {
  const std::vector<Json::Member> tokens = vocab.members();
  if (tokens.empty()) vocab.Refuse("is empty");
  ids_.reserve(tokens.size());
  for (const auto& [spelling, id] : tokens) Add(spelling, id);
  // A program that rewrites characters ruins the alphabet, and the space's "Ġ" shows how.
  if (IdOf(SpellBytes(" "))) return;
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
  if (number >= size()) bytes_.resize(number + 1);
  if (!bytes_[number].empty()) {
    id.Refuse(fmt::format("is {}, which is already the id of {}", number, Quoted(bytes_[number])));
  }
  bytes_[number] = BytesSpelledBy(spelling);
  return number;
}

std::optional<int32_t> Vocabulary::IdOf(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Vocabulary::BytesOf(int64_t id) const {
  return id >= 0 && id < size() ? bytes_[id] : std::string_view();
}

}  // namespace weft::internal
