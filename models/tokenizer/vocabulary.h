#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json.h"

namespace weft::internal {

// Bytes as a byte-level vocabulary spells them: a printable character for each, "Ġ" for a space.
std::string SpellBytes(std::string_view bytes);
// The reverse. A spelling with any other character, as added tokens may have, stands for itself.
std::string BytesSpelledBy(std::string_view spelling);

// The token by which "byte_fallback" writes a byte, such as "<0x0A>", and the reverse.
std::string FallbackToken(char byte);
std::optional<char> ByteOfFallbackToken(std::string_view token);

// Tokens by spelling and by id.
class Vocabulary {
 public:
  // `vocab` maps spellings to ids.
  Vocabulary(const Json& vocab, bool byte_level);

  // Returns the id. Refuses a spelling or an id that already has another partner.
  int32_t Add(const std::string& spelling, const Json& id);

  int64_t size() const { return std::ssize(spellings_); }
  std::optional<int32_t> IdOf(std::string_view spelling) const;
  // Empty if no token has this id.
  std::string_view SpellingOf(int64_t id) const;

 private:
  absl::flat_hash_map<std::string, int32_t> ids_;
  std::vector<std::string> spellings_;
};

}  // namespace weft::internal
