#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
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

// A JSON value. Objects keep their keys in insertion order. Copies are cheap and independent.
//
//   const Json config = Json::Load(path);
//   const int layers = config.Get<int>("n_layer");
//   const double eps = config.Get<double>("eps", 1e-5);
//   fmt::print("{}\n", Json::Object().Set("layers", layers).Set("shape", shape));
//
// A parsed value remembers where it came from, so that asking it for the wrong thing gives
// `config.json: rope.theta must be a number, not "big"`.
class Json {
 public:
  // kNonFinite is Python's NaN, Infinity or -Infinity. It is read and written back, but it is no
  // number: asking for its value is refused by key.
  enum class Kind : uint8_t { kNull, kBool, kInt, kDouble, kNonFinite, kString, kArray, kObject };
  using Member = std::pair<std::string, Json>;

  // Reading. `source` names the text in messages. Encodings are DecodeText's. Malformed text,
  // a repeated key and anything past the limits above are refused with the line and column.
  static Json Parse(std::string text, std::string_view source);
  static Json Load(const std::string& path);

  // Building.
  Json();
  Json(std::nullptr_t) : Json() {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Json(T value) : Json() {
    if constexpr (std::floating_point<T>) {
      kind_ = Kind::kDouble;
      number_.real = value;
    } else {
      kind_ = std::same_as<T, bool> ? Kind::kBool : Kind::kInt;
      number_.integer = static_cast<int64_t>(value);
    }
  }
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

  // Defined out of line, so that the many files which use JSON compile quickly.
  Json(const Json&);
  Json(Json&&) noexcept;
  Json& operator=(const Json&);
  Json& operator=(Json&&) noexcept;
  ~Json();

  // Adds or replaces a member of an object.
  Json& Set(std::string_view key, Json value) &;
  Json Set(std::string_view key, Json value) && { return std::move(Set(key, std::move(value))); }
  // Appends to an array.
  Json& Push(Json value) &;
  Json Push(Json value) && { return std::move(Push(std::move(value))); }

  // On one line, or with `indent` spaces a level. Invalid UTF-8 becomes U+FFFD, and a double that
  // is not finite becomes null.
  std::string Dump(int indent = 0) const;

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::kNull; }
  bool is_bool() const { return kind_ == Kind::kBool; }
  bool is_number() const { return kind_ == Kind::kInt || kind_ == Kind::kDouble; }
  bool is_string() const { return kind_ == Kind::kString; }
  bool is_array() const { return kind_ == Kind::kArray; }
  bool is_object() const { return kind_ == Kind::kObject; }

  // All that follow throw if the value is of another kind. 3 and 3.0 are both integer and double.
  bool AsBool() const;
  int64_t AsInt(int64_t min = std::numeric_limits<int64_t>::min(),
                int64_t max = std::numeric_limits<int64_t>::max()) const;
  double AsDouble() const;
  const std::string& AsString() const;
  Dims AsDims() const;
  // T is bool, a number, std::string, Dims or a std::vector of those. Integers are range-checked.
  template <typename T>
  T As() const;

  std::span<const Json> items() const;      // Of an array.
  std::span<const Member> members() const;  // Of an object.
  size_t size() const;                      // Of either.

  // These throw if there is no such item or member.
  const Json& operator[](size_t index) const;
  const Json& operator[](std::string_view key) const;

  // Find, Has and the fallback of Get treat a member that is null as absent, as config files do.
  const Json* Find(std::string_view key) const;
  bool Has(std::string_view key) const { return Find(key) != nullptr; }
  template <typename T>
  T Get(std::string_view key) const {
    return (*this)[key].As<T>();
  }
  template <typename T>
  T Get(std::string_view key, std::type_identity_t<T> fallback) const {
    const Json* value = Find(key);
    return value != nullptr ? value->As<T>() : fallback;
  }

  // Throws "FILE: KEY.PATH <complaint>", for a check of the caller's: Refuse("must be even").
  [[noreturn]] void Refuse(std::string_view complaint) const;
  // The value in a few words, for such a message: `"gelu"`, `12`, `an object`.
  std::string Describe() const;

  // The order of keys does not count.
  friend bool operator==(const Json& a, const Json& b);

 private:
  friend class JsonParser;
  struct Children;
  struct Document;

  const Children& ChildrenOf(Kind kind) const;
  Children& MutableChildrenOf(Kind kind);
  const Json* Lookup(std::string_view key) const;
  // "FILE: KEY.PATH".
  std::string Where() const;

  Kind kind_ = Kind::kNull;
  int ordinal_ = 0;  // How many values begin before this one in `document_`.
  union {
    int64_t integer;
    double real;
  } number_ = {};
  std::string string_;
  std::shared_ptr<Children> children_;
  std::shared_ptr<const Document> document_;
};

// Dump().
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
