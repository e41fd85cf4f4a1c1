// The one file that includes nlohmann's header, which is slow to compile.

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

// An iterator over text whose position can be seen from outside the parser that advances it.
struct WatchedIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return **position; }
  WatchedIterator& operator++() {
    ++*position;
    return *this;
  }
  bool operator==(const WatchedIterator& other) const { return *position == *other.position; }

  const char** position;
};

// The cause in one of nlohmann's messages, without its codes and its unbounded echo of the input.
std::string_view CauseOf(std::string_view message) {
  if (message.find("number overflow") != std::string_view::npos) return "a number is too large";
  if (const size_t dash = message.find(" - "); dash != std::string_view::npos) {
    message.remove_prefix(dash + 3);
  }
  return message.substr(0, message.find("; last read"));
}

using NonFiniteWord = std::pair<size_t, std::string_view>;  // Its offset and its spelling.

// nlohmann does not know Python's words for numbers that are not finite. This overwrites each with
// a float of its length, so that lines and columns stay, and lists them in order.
std::vector<NonFiniteWord> MaskNonFiniteWords(std::string& text) {
  constexpr std::string_view kWords[] = {"NaN", "Infinity", "-Infinity"};
  constexpr std::string_view kSeparators = " \t\n,:[]{}\"";
  std::vector<NonFiniteWord> words;
  if (text.find("NaN") == text.npos && text.find("Infinity") == text.npos) return words;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (kSeparators.find(text[at]) == kSeparators.npos) {
      const size_t size = std::min(text.find_first_of(kSeparators, at), text.size()) - at;
      const auto* word = std::ranges::find(kWords, std::string_view(text).substr(at, size));
      if (word != std::end(kWords)) {
        words.emplace_back(at, *word);
        text.replace(at, size, "0.0000000", size);
      }
      at += size - 1;
    }
  }
  return words;
}

}  // namespace

struct Json::Document {
  std::string source;
  std::string text;
  std::vector<NonFiniteWord> non_finite;
};

// Builds values from nlohmann's events.
class JsonParser final : public nlohmann::json::json_sax_t {
 public:
  explicit JsonParser(std::shared_ptr<const Json::Document> document)
      : document_(std::move(document)), position_(document_->text.data()) {}

  Json Parse() {
    const std::string& text = document_->text;
    if (text.find_first_not_of(" \t\n") == std::string::npos) {
      Fail("{} is empty, and should hold JSON", document_->source);
    }
    if (const size_t nul = text.find('\0'); nul != std::string::npos) {
      position_ += nul + 1;  // nlohmann would take it for the end.
      Refuse("a NUL byte");
    }
    const char* end = text.data() + text.size();
    nlohmann::json::sax_parse(WatchedIterator{&position_}, WatchedIterator{&end}, this);
    return std::move(root_);
  }

  // The keys and indices that lead to a value. Parsing again when a message needs them costs
  // less than keeping them for every value.
  std::string PathTo(int ordinal) {
    stop_at_ = ordinal;
    Parse();
    std::string path;
    for (const auto& [container, key] : open_) {
      if (container.is_array()) {
        path += fmt::format("[{}]", container.size());
      } else if (const std::string quoted = Quoted(key);
                 key.empty() || quoted.size() != key.size() + 2) {
        path += fmt::format("[{}]", quoted);
      } else {
        path += (path.empty() ? "" : ".") + key;
      }
    }
    return path;
  }

  bool null() override { return Scalar(Json()); }
  bool boolean(bool value) override { return Scalar(value); }
  bool number_integer(int64_t value) override { return Scalar(value); }
  bool number_unsigned(uint64_t value) override {
    return Scalar(value > INT64_MAX ? Json(static_cast<double>(value)) : Json(value));
  }
  bool number_float(double value, const std::string& /*text*/) override {
    const std::vector<NonFiniteWord>& words = document_->non_finite;
    if (words_read_ == words.size() ||
        document_->text.data() + words[words_read_].first >= position_) {
      return Scalar(value);
    }
    Json word(words[words_read_++].second);
    word.kind_ = Json::Kind::kNonFinite;
    return Scalar(std::move(word));
  }
  bool string(std::string& value) override { return Scalar(value); }
  bool binary(binary_t& /*value*/) override { return false; }  // Text has none.
  bool start_object(size_t /*size*/) override { return Open(Json::Object()); }
  bool end_object() override { return Close(); }
  bool start_array(size_t /*size*/) override { return Open(Json::Array()); }
  bool end_array() override { return Close(); }
  bool key(std::string& key) override {
    if (open_.back().container.Lookup(key) != nullptr) {
      Refuse(fmt::format("the key {} appears twice", Quoted(key)));
    }
    open_.back().key = key;
    return true;
  }
  bool parse_error(size_t position, const std::string& token,
                   const nlohmann::json::exception& error) override {
    if (position > document_->text.size()) Refuse("the JSON ends too soon; is it cut off?");
    std::string cause(CauseOf(error.what()));
    if (cause == "invalid literal") {
      const std::string_view text = document_->text;
      const std::string_view rest = text.substr(position_ - text.data() - 1, 20);
      cause = token.ends_with('/') || token.ends_with('#')
                  ? "JSON has no comments"
                  : fmt::format("unexpected {}", Quoted(rest.substr(0, rest.find('\n'))));
    }
    Refuse(fmt::format("not valid JSON: {}", cause));
  }

 private:
  struct Level {
    Json container;
    std::string key;  // Of the member being read.
  };

  // Returns false to stop the parser.
  bool Begin(Json& value) {
    if (count_ == kMaxJsonValues) {
      Refuse(fmt::format("more values than the limit of {}", kMaxJsonValues));
    }
    value.document_ = document_;
    value.ordinal_ = count_++;
    return value.ordinal_ != stop_at_;
  }

  void End(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (Level& level = open_.back(); level.container.is_array()) {
      level.container.Push(std::move(value));
    } else {
      level.container.Set(level.key, std::move(value));
    }
  }

  bool Scalar(Json value) {
    if (!Begin(value)) return false;
    End(std::move(value));
    return true;
  }

  bool Open(Json container) {
    if (open_.size() == kMaxJsonDepth) {
      Refuse(fmt::format("nested deeper than the limit of {} levels", kMaxJsonDepth));
    }
    if (!Begin(container)) return false;
    open_.push_back({std::move(container), ""});
    return true;
  }

  bool Close() {
    Json container = std::move(open_.back().container);
    open_.pop_back();
    End(std::move(container));
    return true;
  }

  [[noreturn]] void Refuse(std::string_view why) const {
    const std::string_view read(document_->text.data(), position_);
    const std::string_view line = read.substr(read.rfind('\n') + 1);
    const auto column = std::ranges::count_if(line, [](char c) { return (c & 0xC0) != 0x80; });
    Fail("{}: line {}, column {}: {}", document_->source, 1 + std::ranges::count(read, '\n'),
         std::max<int64_t>(column, 1), why);
  }

  std::shared_ptr<const Json::Document> document_;
  const char* position_;
  std::vector<Level> open_;
  Json root_;
  size_t words_read_ = 0;  // Of the document's `non_finite`.
  int count_ = 0;
  int stop_at_ = -1;
};

Json Json::Parse(std::string text, std::string_view source) {
  if (std::ssize(text) > kMaxJsonBytes) {
    Fail("{} is too large: the limit is {}", source, FormatBytes(kMaxJsonBytes));
  }
  Document document{std::string(source), DecodeText(std::move(text), source), {}};
  document.non_finite = MaskNonFiniteWords(document.text);
  return JsonParser(std::make_shared<const Document>(std::move(document))).Parse();
}

Json Json::Load(const std::string& path) { return Parse(ReadFile(path, kMaxJsonBytes), path); }

std::string Json::Where() const {
  if (document_ == nullptr) return "a JSON value";
  if (ordinal_ == 0) return document_->source;
  return fmt::format("{}: {}", document_->source, JsonParser(document_).PathTo(ordinal_));
}

}  // namespace weft::internal
