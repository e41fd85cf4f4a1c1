#pragma once

// The nlohmann tree behind a Json. nlohmann's header takes seconds to compile, so only io/
// includes this file.

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/io/json.h"

namespace weft::internal {

// The container that nlohmann keeps an object's members in. It preserves their order, like
// nlohmann::ordered_map, but finds a key by its hash, since a vocabulary has 150,000 of them.
template <typename Key, typename T, typename... Unused>
struct JsonMembers : std::vector<std::pair<Key, T>> {
  using key_type = Key;
  using mapped_type = T;
  using key_compare = std::equal_to<>;

  const T* Find(std::string_view key) const {
    const auto found = positions.find(key);
    return found == positions.end() ? nullptr : &this->at(found->second).second;
  }

  T& FindOrAdd(std::string_view key) {
    const auto [entry, is_new] = positions.try_emplace(key, this->size());
    if (is_new) this->emplace_back(key, T());
    return this->at(entry->second).second;
  }

  // The order of the keys does not count.
  bool operator==(const JsonMembers& other) const {
    return this->size() == other.size() && std::ranges::all_of(*this, [&](const auto& member) {
             const T* value = other.Find(member.first);
             return value != nullptr && *value == member.second;
           });
  }

  absl::flat_hash_map<Key, size_t> positions;
};

// nlohmann has no values for the words that Python writes for numbers that are not finite. Every
// real integer is stored as signed, so three unsigned ones past that range stand in for the words.
inline constexpr std::string_view kNonFiniteWords[] = {"NaN", "Infinity", "-Infinity"};
inline constexpr uint64_t kFirstNonFiniteCode = 10'000'000'000'000'000'000U;

struct Json::Document {
  JsonTree root;
  std::string source;  // It is empty unless the tree was parsed.
};

}  // namespace weft::internal
