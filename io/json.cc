#include "weft/io/json.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>

#include "weft/base/error.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

// Objects with more members than this get a hash index.
constexpr size_t kSearchedLinearly = 8;

void DumpString(std::string_view text, std::string& out) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t";
  constexpr std::string_view kEscapes = "\"\\nrt";
  out += '"';
  for (const char c : ReplaceInvalidUtf8(text)) {
    if (const size_t i = kEscaped.find(c); i != std::string_view::npos) {
      out += {'\\', kEscapes[i]};
    } else if (static_cast<uint8_t>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  out += '"';
}

std::string DumpDouble(double value) {
  if (!std::isfinite(value)) return "null";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

void DumpValue(const Json& value, int indent, int depth, std::string& out);

void DumpChildren(const Json& value, int indent, int depth, std::string& out) {
  const auto new_line = [&](int level) {
    if (indent > 0) out.append(1, '\n').append(static_cast<size_t>(indent) * level, ' ');
  };
  out += value.is_array() ? '[' : '{';
  for (size_t i = 0; i < value.size(); ++i) {
    if (i > 0) out += indent > 0 ? "," : ", ";
    new_line(depth + 1);
    if (value.is_object()) {
      DumpString(value.members()[i].first, out);
      out += ": ";
    }
    DumpValue(value.is_array() ? value[i] : value.members()[i].second, indent, depth + 1, out);
  }
  if (value.size() > 0) new_line(depth);
  out += value.is_array() ? ']' : '}';
}

void DumpValue(const Json& value, int indent, int depth, std::string& out) {
  switch (value.kind()) {
    case Json::Kind::kNull:
      out += "null";
      break;
    case Json::Kind::kBool:
      out += value.AsBool() ? "true" : "false";
      break;
    case Json::Kind::kInt:
      out += std::to_string(value.AsInt());
      break;
    case Json::Kind::kDouble:
      out += DumpDouble(value.AsDouble());
      break;
    case Json::Kind::kNonFinite:
      out += value.Describe();
      break;
    case Json::Kind::kString:
      DumpString(value.AsString(), out);
      break;
    case Json::Kind::kArray:
    case Json::Kind::kObject:
      DumpChildren(value, indent, depth, out);
  }
}

}  // namespace

struct Json::Children {
  std::vector<Json> items;
  std::vector<Member> members;
  absl::flat_hash_map<std::string, size_t> index;

  // The position of a member, or members.size().
  size_t PositionOf(std::string_view key) const {
    if (index.empty()) return std::ranges::find(members, key, &Member::first) - members.begin();
    const auto found = index.find(key);
    return found == index.end() ? members.size() : found->second;
  }
};

Json::Json() = default;
Json::Json(std::string value) : kind_(Kind::kString), string_(std::move(value)) {}
Json::Json(const Json&) = default;
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(Json&&) noexcept = default;
Json::~Json() = default;

// Through a copy, since `other` may be one of this value's children.
Json& Json::operator=(const Json& other) { return *this = Json(other); }

Json Json::Array() {
  Json array;
  array.kind_ = Kind::kArray;
  array.children_ = std::make_shared<Children>();
  return array;
}

Json Json::Object() {
  Json object = Array();
  object.kind_ = Kind::kObject;
  return object;
}

const Json::Children& Json::ChildrenOf(Kind kind) const {
  if (kind_ != kind) {
    Refuse(fmt::format("must be {}, not {}", kind == Kind::kArray ? "a list" : "an object",
                       Describe()));
  }
  return *children_;
}

Json::Children& Json::MutableChildrenOf(Kind kind) {
  const Children& children = ChildrenOf(kind);
  if (children_.use_count() > 1) children_ = std::make_shared<Children>(children);
  return *children_;
}

Json& Json::Set(std::string_view key, Json value) & {
  Children& children = MutableChildrenOf(Kind::kObject);
  std::vector<Member>& members = children.members;
  if (const size_t position = children.PositionOf(key); position < members.size()) {
    members[position].second = std::move(value);
    return *this;
  }
  members.emplace_back(key, std::move(value));
  if (members.size() > kSearchedLinearly) {
    for (size_t i = children.index.size(); i < members.size(); ++i) {
      children.index.emplace(members[i].first, i);
    }
  }
  return *this;
}

Json& Json::Push(Json value) & {
  MutableChildrenOf(Kind::kArray).items.push_back(std::move(value));
  return *this;
}

std::string Json::Dump(int indent) const {
  std::string out;
  DumpValue(*this, indent, 0, out);
  return out;
}

bool Json::AsBool() const {
  if (!is_bool()) Refuse(fmt::format("must be true or false, not {}", Describe()));
  return number_.integer != 0;
}

int64_t Json::AsInt(int64_t min, int64_t max) const {
  const bool is_whole = kind_ == Kind::kDouble && std::trunc(number_.real) == number_.real;
  if (kind_ != Kind::kInt && !is_whole) {
    Refuse(fmt::format("must be an integer, not {}", Describe()));
  }
  if (is_whole && std::abs(number_.real) >= 0x1p63) {
    Refuse(fmt::format("is {}, too large for an integer", Describe()));
  }
  const int64_t value = is_whole ? static_cast<int64_t>(number_.real) : number_.integer;
  if (value < min) Refuse(fmt::format("must be at least {}, not {}", min, value));
  if (value > max) Refuse(fmt::format("must be at most {}, not {}", max, value));
  return value;
}

double Json::AsDouble() const {
  if (!is_number()) Refuse(fmt::format("must be a number, not {}", Describe()));
  return kind_ == Kind::kInt ? static_cast<double>(number_.integer) : number_.real;
}

const std::string& Json::AsString() const {
  if (!is_string()) Refuse(fmt::format("must be a string, not {}", Describe()));
  return string_;
}

Dims Json::AsDims() const {
  if (items().size() > kMaxDims) {
    Refuse(fmt::format("has {} dims, and the limit is {}", size(), kMaxDims));
  }
  Dims dims;
  for (const Json& item : items()) dims.push_back(item.AsInt());
  return dims;
}

std::span<const Json> Json::items() const { return ChildrenOf(Kind::kArray).items; }

std::span<const Json::Member> Json::members() const { return ChildrenOf(Kind::kObject).members; }

size_t Json::size() const { return is_object() ? members().size() : items().size(); }

const Json& Json::operator[](size_t index) const {
  if (index >= items().size()) {
    Refuse(fmt::format("must have at least {} items, not {}", index + 1, size()));
  }
  return items()[index];
}

const Json* Json::Lookup(std::string_view key) const {
  const Children& children = ChildrenOf(Kind::kObject);
  const size_t position = children.PositionOf(key);
  return position < children.members.size() ? &children.members[position].second : nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  const Json* value = Lookup(key);
  if (value == nullptr) Refuse(fmt::format("lacks the key {}", Quoted(key)));
  return *value;
}

const Json* Json::Find(std::string_view key) const {
  const Json* value = Lookup(key);
  return value != nullptr && !value->is_null() ? value : nullptr;
}

void Json::Refuse(std::string_view complaint) const { Fail("{} {}", Where(), complaint); }

std::string Json::Describe() const {
  if (is_array()) return "a list";
  if (is_object()) return "an object";
  if (kind_ == Kind::kNonFinite) return string_;
  return is_string() ? Quoted(string_) : Dump();
}

bool operator==(const Json& a, const Json& b) {
  if (a.is_number() && b.is_number() && a.kind_ != b.kind_) return a.AsDouble() == b.AsDouble();
  if (a.kind_ != b.kind_) return false;
  if (a.is_array()) return std::ranges::equal(a.items(), b.items());
  if (a.is_object()) {
    return a.size() == b.size() && std::ranges::all_of(a.members(), [&](const auto& member) {
             const Json* other = b.Lookup(member.first);
             return other != nullptr && *other == member.second;
           });
  }
  if (a.kind_ == Json::Kind::kDouble) return a.number_.real == b.number_.real;
  return a.number_.integer == b.number_.integer && a.string_ == b.string_;
}

}  // namespace weft::internal
