#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/base/shape.h"

namespace weft::internal {

inline constexpr int64_t kMaxJsonBytes = int64_t{128} << 20;
inline constexpr int kMaxJsonDepth = 64;
inline constexpr int kMaxJsonValues = 4'000'000;

template <typename Key, typename T, typename... Unused>
struct JsonMembers;
using JsonTree = nlohmann::basic_json<JsonMembers>;

// A handle to a value in an nlohmann tree, with checked getters. Objects keep their keys in
// insertion order. Copies are cheap and independent.
//
//   const Json config = Json::Load(path);
//   const int layers = config.Get<int>("n_layer");
//   const double eps = config.Get<double>("eps", 1e-5);
//   fmt::print("{}\n", Json::Object().Set("layers", layers).Set("shape", shape));
//
// A parsed value knows where it came from, so asking it for the wrong thing gives
// `config.json: rope.theta must be a number, not "big"`. Python's NaN, Infinity and -Infinity are
// read and written back, but they are not numbers: asking for their value is refused.
class Json {
 public:
  using Member = std::pair<std::string, Json>;

  // `source` names the text in messages. The encodings are DecodeText's. Malformed text, a repeated
  // key and anything past the limits above are refused with the line and column.
  static Json Parse(std::string text, std::string_view source);
  static Json Load(const std::string& path);

  Json();
  Json(std::nullptr_t) : Json() {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Json(T value)
      : Json(Scalar(
            std::conditional_t<std::floating_point<T>, double,
                               std::conditional_t<std::same_as<T, bool>, bool, int64_t>>(value))) {}
  Json(std::string value);
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  Json(const Dims& values) : Json(ArrayOf(values)) {}
  template <typename T>
  Json(const std::vector<T>& values) : Json(ArrayOf(values)) {}
  static Json Object();
  static Json Array();
  template <typename Range>
  static Json ArrayOf(const Range& values) {
    Json array = Array();
    for (const auto& value : values) array.Push(value);
    return array;
  }

  // Adds or replaces a member of an object.
  Json& Set(std::string_view key, Json value) &;
  Json Set(std::string_view key, Json value) &&;
  // Appends to an array.
  Json& Push(Json value) &;
  Json Push(Json value) &&;

  // Prints on one line, or with `indent` spaces a level. Invalid UTF-8 becomes U+FFFD, and a double
  // that is not finite becomes null.
  std::string Dump(int indent = 0) const;

  bool is_null() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  // All that follow throw if the value is of another kind. 3 and 3.0 are both integer and double.
  bool AsBool() const;
  int64_t AsInt(int64_t min = std::numeric_limits<int64_t>::min(),
                int64_t max = std::numeric_limits<int64_t>::max()) const;
  double AsDouble() const;
  // The string lives as long as any handle into its tree.
  const std::string& AsString() const;
  Dims AsDims() const;
  // T is bool, a number, std::string, Dims or a std::vector of those. Integers are range-checked.
  template <typename T>
  T As() const;

  // An array has items and an object has members. Both have a size.
  std::vector<Json> items() const;
  std::vector<Member> members() const;
  size_t size() const;

  // These throw if there is no such item or member.
  Json operator[](size_t index) const;
  Json operator[](std::string_view key) const;

  // Find, Has and the fallback of Get treat a member that is null as absent, as config files do.
  std::optional<Json> Find(std::string_view key) const;
  bool Has(std::string_view key) const { return Find(key).has_value(); }
  template <typename T>
  T Get(std::string_view key) const {
    return (*this)[key].As<T>();
  }
  template <typename T>
  T Get(std::string_view key, std::type_identity_t<T> fallback) const {
    return Has(key) ? Get<T>(key) : fallback;
  }

  // Throws "FILE: KEY.PATH <complaint>", for a check of the caller's: Refuse("must be even").
  [[noreturn]] void Refuse(std::string_view complaint) const;
  // Returns the value in a few words, for such a message: `"gelu"`, `12`, `an object`.
  std::string Describe() const;

  // The order of keys does not count.
  friend bool operator==(const Json& a, const Json& b);

 private:
  struct Document;

  Json(std::shared_ptr<Document> document, const JsonTree* value);
  static Json Own(JsonTree tree, std::string_view source = "");
  template <typename T>
  static Json Scalar(T value);

  // These return the value, and refuse one of another kind.
  const JsonTree& RequireArray() const;
  const JsonTree& RequireObject() const;
  // Copies the value first, unless this handle is the only one into its tree.
  JsonTree& Mutable();

  std::shared_ptr<Document> document_;
  const JsonTree* value_;
};

// fmt prints a Json on one line.
std::string format_as(const std::same_as<Json> auto& json) { return json.Dump(); }

template <typename T>
T Json::As() const {
  if constexpr (std::same_as<T, bool>) {
    return AsBool();
  } else if constexpr (std::integral<T>) {
    using Limits = std::numeric_limits<T>;
    return static_cast<T>(AsInt(Limits::min(), sizeof(T) < 8 ? Limits::max() : INT64_MAX));
  } else if constexpr (std::floating_point<T>) {
    return static_cast<T>(AsDouble());
  } else if constexpr (std::same_as<T, std::string>) {
    return AsString();
  } else if constexpr (std::same_as<T, Dims>) {
    return AsDims();
  } else {
    T values;
    for (const Json& item : items()) values.push_back(item.As<typename T::value_type>());
    return values;
  }
}

}  // namespace weft::internal
