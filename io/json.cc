#include "weft/io/json.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <cmath>

#include "weft/base/error.h"
#include "weft/io/json_tree.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

const JsonTree::object_t& MembersOf(const JsonTree& object) {
  return object.get_ref<const JsonTree::object_t&>();
}

// Returns the keys and indices that lead from `tree` to `target`, such as ".rope.factors[2]".
// Searching when a message needs them costs less than keeping them for every value.
std::optional<std::string> PathTo(const JsonTree* target, const JsonTree& tree) {
  if (&tree == target) return "";
  for (size_t i = 0; tree.is_structured() && i < tree.size(); ++i) {
    const auto rest = PathTo(target, tree.is_array() ? tree[i] : MembersOf(tree)[i].second);
    if (!rest) continue;
    if (tree.is_array()) return fmt::format("[{}]{}", i, *rest);
    const std::string& key = MembersOf(tree)[i].first;
    const bool is_plain = !key.empty() && Quoted(key).size() == key.size() + 2;
    return (is_plain ? "." + key : "[" + Quoted(key) + "]") + *rest;
  }
  return std::nullopt;
}

}  // namespace

Json::Json() : Json(Own(nullptr)) {}
Json::Json(std::string value) : Json(Own(std::move(value))) {}
Json::Json(std::shared_ptr<Document> document, const JsonTree* value)
    : document_(std::move(document)), value_(value) {}
Json Json::Array() { return Own(JsonTree::value_t::array); }
Json Json::Object() { return Own(JsonTree::value_t::object); }

template <typename T>
Json Json::Scalar(T value) {
  return Own(value);
}
template Json Json::Scalar(bool);
template Json Json::Scalar(int64_t);
template Json Json::Scalar(double);

Json Json::Own(JsonTree tree, std::string_view source) {
  const auto document = std::make_shared<Document>(Document{std::move(tree), std::string(source)});
  return {document, &document->root};
}

JsonTree& Json::Mutable() {
  const bool is_root = value_ == &document_->root;
  if (!is_root || document_.use_count() > 1) *this = Own(*value_, is_root ? document_->source : "");
  return document_->root;
}

Json& Json::Set(std::string_view key, Json value) & {
  RequireObject();
  JsonTree member = std::move(value.Mutable());
  Mutable().get_ref<JsonTree::object_t&>().FindOrAdd(key) = std::move(member);
  return *this;
}

Json& Json::Push(Json value) & {
  RequireArray();
  JsonTree item = std::move(value.Mutable());
  Mutable().push_back(std::move(item));
  return *this;
}

Json Json::Set(std::string_view key, Json value) && {
  return std::move(Set(key, std::move(value)));
}
Json Json::Push(Json value) && { return std::move(Push(std::move(value))); }

std::string Json::Dump(int indent) const {
  // Each value ends a line of this text and no string holds a line break, so the replacements
  // below cannot touch a string.
  std::string text = value_->dump(indent, ' ', false, JsonTree::error_handler_t::replace) + '\n';
  for (uint64_t code = kFirstNonFiniteCode; const std::string_view word : kNonFiniteWords) {
    for (const char* end : {"\n", ",\n"}) {
      absl::StrReplaceAll({{absl::StrCat(code, end), absl::StrCat(word, end)}}, &text);
    }
    ++code;
  }
  text.pop_back();
  return indent > 0 ? text : absl::StrReplaceAll(text, {{",\n", ", "}, {"\n", ""}});
}

bool Json::is_null() const { return value_->is_null(); }
bool Json::is_number() const { return value_->is_number() && !value_->is_number_unsigned(); }
bool Json::is_string() const { return value_->is_string(); }
bool Json::is_array() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object(); }

const JsonTree& Json::RequireArray() const {
  if (!is_array()) Refuse(fmt::format("must be a list, not {}", Describe()));
  return *value_;
}

const JsonTree& Json::RequireObject() const {
  if (!is_object()) Refuse(fmt::format("must be an object, not {}", Describe()));
  return *value_;
}

bool Json::AsBool() const {
  if (!value_->is_boolean()) Refuse(fmt::format("must be true or false, not {}", Describe()));
  return value_->get<bool>();
}

int64_t Json::AsInt(int64_t min, int64_t max) const {
  if (!is_number() || std::trunc(AsDouble()) != AsDouble()) {
    Refuse(fmt::format("must be an integer, not {}", Describe()));
  }
  if (value_->is_number_float() && std::abs(AsDouble()) >= 0x1p63) {
    Refuse(fmt::format("is {}, too large for an integer", Describe()));
  }
  const auto value = value_->get<int64_t>();
  if (value < min) Refuse(fmt::format("must be at least {}, not {}", min, value));
  if (value > max) Refuse(fmt::format("must be at most {}, not {}", max, value));
  return value;
}

double Json::AsDouble() const {
  if (!is_number()) Refuse(fmt::format("must be a number, not {}", Describe()));
  return value_->get<double>();
}

const std::string& Json::AsString() const {
  if (!is_string()) Refuse(fmt::format("must be a string, not {}", Describe()));
  return value_->get_ref<const std::string&>();
}

Dims Json::AsDims() const {
  if (RequireArray().size() > kMaxDims) {
    Refuse(fmt::format("has {} dims, and the limit is {}", size(), kMaxDims));
  }
  Dims dims;
  for (size_t i = 0; i < size(); ++i) dims.push_back((*this)[i].AsInt());
  return dims;
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  items.reserve(RequireArray().size());
  for (const JsonTree& item : *value_) items.push_back(Json(document_, &item));
  return items;
}

std::vector<Json::Member> Json::members() const {
  std::vector<Member> members;
  members.reserve(RequireObject().size());
  for (const auto& [key, value] : MembersOf(*value_)) {
    members.emplace_back(key, Json(document_, &value));
  }
  return members;
}

size_t Json::size() const { return is_object() ? value_->size() : RequireArray().size(); }

Json Json::operator[](size_t index) const {
  if (index >= RequireArray().size()) {
    Refuse(fmt::format("must have at least {} items, not {}", index + 1, size()));
  }
  return {document_, &(*value_)[index]};
}

Json Json::operator[](std::string_view key) const {
  const JsonTree* value = MembersOf(RequireObject()).Find(key);
  if (value == nullptr) Refuse(fmt::format("lacks the key {}", Quoted(key)));
  return {document_, value};
}

std::optional<Json> Json::Find(std::string_view key) const {
  const JsonTree* value = MembersOf(RequireObject()).Find(key);
  if (value == nullptr || value->is_null()) return std::nullopt;
  return Json(document_, value);
}

void Json::Refuse(std::string_view complaint) const {
  if (document_->source.empty()) Fail("a JSON value {}", complaint);
  const std::string path = PathTo(value_, document_->root).value_or("");
  Fail("{}{}{} {}", document_->source, path.empty() ? "" : ": ", absl::StripPrefix(path, "."),
       complaint);
}

std::string Json::Describe() const {
  if (is_array()) return "a list";
  if (is_object()) return "an object";
  return is_string() ? Quoted(AsString()) : Dump();
}

bool operator==(const Json& a, const Json& b) { return *a.value_ == *b.value_; }

}  // namespace weft::internal
