// Runs nlohmann's parser under weft's limits, and words its errors.

#include <algorithm>
#include <deque>
#include <sstream>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/io/file.h"
#include "weft/io/json_tree.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

// Returns the cause in one of nlohmann's messages, without its codes and its echo of the input.
std::string_view CauseOf(std::string_view message) {
  if (message.find("number overflow") != std::string_view::npos) return "a number is too large";
  if (const size_t dash = message.find(" - "); dash != std::string_view::npos) {
    message.remove_prefix(dash + 3);
  }
  return message.substr(0, message.find("; last read"));
}

struct MaskedWord {
  size_t offset;
  uint64_t code;
};

// Overwrites each of kNonFiniteWords with a float of the same length, so that nlohmann accepts it
// and no column moves. Returns the words in order.
std::deque<MaskedWord> MaskNonFiniteWords(std::string& text) {
  constexpr std::string_view kSeparators = " \t\n,:[]{}\"";
  std::deque<MaskedWord> words;
  if (text.find("NaN") == text.npos && text.find("Infinity") == text.npos) return words;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (kSeparators.find(text[at]) == kSeparators.npos) {
      const size_t size = std::min(text.find_first_of(kSeparators, at), text.size()) - at;
      const auto* word = std::ranges::find(kNonFiniteWords, std::string_view(&text[at], size));
      if (word != std::end(kNonFiniteWords)) {
        words.push_back({at, kFirstNonFiniteCode + (word - kNonFiniteWords)});
        text.replace(at, size, "0.0000000", size);
      }
      at += size - 1;
    }
  }
  return words;
}

// Receives the parser's events. nlohmann's own hook for such checks, the parser callback, takes
// quadratic time on an object of objects.
class CheckedParser final : public JsonTree::json_sax_t {
 public:
  CheckedParser(std::string text, std::string_view source)
      : source_(source), masked_(MaskNonFiniteWords(text)), input_(std::move(text)) {}

  JsonTree Parse() {
    if (input_.view().find_first_not_of(" \t\n") == std::string::npos) {
      Fail("{} is empty, and should hold JSON", source_);
    }
    // nlohmann would take a NUL for the end of the text.
    if (const size_t nul = input_.view().find('\0'); nul != std::string::npos) {
      input_.seekg(static_cast<std::streamoff>(nul) + 1);
      Refuse("a NUL byte, as in binary data or UTF-16 with no byte order mark");
    }
    JsonTree::sax_parse(input_, this);
    return std::move(root_);
  }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override {
    return value > INT64_MAX ? Add(static_cast<double>(value)) : Add(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) override {
    if (masked_.empty() || masked_.front().offset >= TextRead().size()) return Add(value);
    Add(masked_.front().code);
    masked_.pop_front();
    return true;
  }
  bool string(std::string& value) override { return Add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return Add(JsonTree::value_t::object); }
  bool start_array(size_t /*size*/) override { return Add(JsonTree::value_t::array); }
  bool end_object() override { return end_array(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool key(std::string& key) override {
    auto& members = open_.back()->get_ref<JsonTree::object_t&>();
    const size_t before = members.size();
    next_ = &members.FindOrAdd(key);
    if (members.size() == before) Refuse(fmt::format("the key {} appears twice", Quoted(key)));
    return true;
  }
  bool parse_error(size_t position, const std::string& token,
                   const JsonTree::exception& error) override {
    if (position > input_.view().size()) Refuse("the JSON ends too soon; is it cut off?");
    std::string cause(CauseOf(error.what()));
    if (cause == "invalid literal") {
      const std::string_view rest = input_.view().substr(TextRead().size() - 1, 20);
      cause = token.ends_with('/') || token.ends_with('#')
                  ? "JSON has no comments"
                  : fmt::format("unexpected {}", Quoted(rest.substr(0, rest.find('\n'))));
    }
    Refuse(fmt::format("not valid JSON: {}", cause));
  }

 private:
  bool Add(JsonTree value) {
    if (value.is_structured() && open_.size() == kMaxJsonDepth) {
      Refuse(fmt::format("nested deeper than the limit of {} levels", kMaxJsonDepth));
    }
    if (++count_ > kMaxJsonValues) {
      Refuse(fmt::format("more values than the limit of {}", kMaxJsonValues));
    }
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    if (next_->is_structured()) open_.push_back(next_);
    return true;
  }

  std::string_view TextRead() const {
    return input_.view().substr(0, input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
  }

  [[noreturn]] void Refuse(std::string_view why) const {
    const std::string_view read = TextRead(), line = read.substr(read.rfind('\n') + 1);
    Fail("{}: line {}, column {}: {}", source_, 1 + std::ranges::count(read, '\n'),
         std::max<size_t>(CountCharacters(line), 1), why);
  }

  std::string_view source_;
  std::deque<MaskedWord> masked_;
  std::istringstream input_;
  JsonTree root_;
  std::vector<JsonTree*> open_;  // These arrays and objects have begun and not yet ended.
  JsonTree* next_ = &root_;      // The next value goes here.
  int count_ = 0;
};

}  // namespace

Json Json::Parse(std::string text, std::string_view source) {
  if (std::ssize(text) > kMaxJsonBytes) {
    Fail("{} is too large: the limit is {}", source, FormatBytes(kMaxJsonBytes));
  }
  return Own(CheckedParser(DecodeText(std::move(text), source), source).Parse(), source);
}

Json Json::Load(const std::string& path) { return Parse(ReadFile(path, kMaxJsonBytes), path); }

}  // namespace weft::internal
