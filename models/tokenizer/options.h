#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "weft/io/json.h"

// The limits on a tokenizer.json, and what the readers of its sections share.
namespace weft::internal {

inline constexpr int kMaxTokens = 1 << 21;
inline constexpr size_t kMaxAddedTokenBytes = 256;
inline constexpr size_t kMaxTemplateTokens = 256;
inline constexpr size_t kMaxSteps = 16;
inline constexpr size_t kMaxGrowth = 256;  // Of a text, by the Replace steps of one section.

// Refuses an option's value, by its key path.
[[noreturn]] void Unsupported(const Json& value);

// These refuse an option unless it is absent, null, false, 0 or "".
void RequireOff(const std::optional<Json>& value);
void RequireOff(const Json& section, std::initializer_list<std::string_view> options);

// Refuses a member of another name, unless it is null.
void RequireOnlyKeys(const Json& object, std::initializer_list<std::string_view> keys);

// Refuses a string of any other length.
std::string OneCharacter(const Json& value);

// The steps of a section: none if it is null, and for a "Sequence" those listed under `list`.
std::vector<Json> StepsOf(const Json& file, std::string_view section, std::string_view list);

}  // namespace weft::internal
