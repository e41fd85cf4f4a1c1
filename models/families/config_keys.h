#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "weft/io/json.h"
#include "weft/models/model_config.h"

// Checked readers of the keys of a config.json. Their errors name the file and the key.
namespace weft::internal {

inline constexpr int64_t kMaxBlocks = 4096, kMaxExperts = 4096;
// The limit on any one dim, which keeps the product of two from overflowing.
inline constexpr int64_t kMaxConfigSize = 1 << 24;

// The member under any of its spellings, which must agree, if there is one.
std::optional<Json> FindAny(const Json& json, std::initializer_list<std::string_view> keys);

// Sizes have no defaults, because a config that lacks one is more likely damaged than a 7B model.
int64_t ReadSize(const Json& json, std::initializer_list<std::string_view> keys,
                 int64_t max = kMaxConfigSize);
int64_t ReadSizeOr(const Json& json, std::string_view key, int64_t fallback);
double ReadPositive(const Json& value);
double ReadPositiveOr(const Json& json, std::string_view key, double fallback);
// A probability.
double ReadRateOr(const Json& json, std::string_view key, double fallback);
ModelConfig::Activation ReadActivationOr(const Json& json, std::string_view key,
                                         const std::string& fallback);

// Throws because weft does not implement this value. `instead` ends the message.
[[noreturn]] void RefuseOption(const Json& value, std::string_view instead = "");
// Refuses an option that is present with any value but the one that changes nothing.
void RequireNeutral(const Json& json, std::string_view key, const Json& neutral);

}  // namespace weft::internal
