#include "weft/models/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <absl/strings/ascii.h>
#include <pcre2.h>

#include <algorithm>
#include <new>
#include <string>

#include "weft/base/error.h"
#include "weft/io/utf8.h"

namespace weft::internal {
namespace {

constexpr size_t kMaxPatternBytes = 4096;

template <auto Free>
struct Freeing {
  void operator()(auto* pointer) const { Free(pointer); }
};

std::string MessageOf(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof(message));
  return reinterpret_cast<const char*>(message);
}

// How many bytes at the start of `rest` are syntax that the engines do not share; usually 0.
size_t ForeignSyntax(std::string_view rest, bool in_class) {
  constexpr std::string_view kSharedEscapes = "sSdDpPrntf";
  constexpr std::string_view kSharedGroups[] = {"(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?i:"};
  if (rest.size() < 2) return 0;
  if (rest[0] == '\\') {
    const bool is_named = absl::ascii_isalnum(static_cast<unsigned char>(rest[1]));
    return is_named && kSharedEscapes.find(rest[1]) == std::string_view::npos ? 2 : 0;
  }
  if (in_class) return rest[0] == '[' || rest.starts_with("&&") ? 2 : 0;
  if (rest.starts_with("(?") || rest.starts_with("(*")) {
    const auto begins = [&](std::string_view group) { return rest.starts_with(group); };
    return std::ranges::any_of(kSharedGroups, begins) ? 0 : 3;
  }
  // {1,3}+ is possessive in one engine and a repeated repeat in the other.
  return absl::ascii_isdigit(static_cast<unsigned char>(rest[0])) && rest.substr(1, 2) == "}+" ? 3
                                                                                               : 0;
}

std::string Translate(const Json& json) {
  std::string out;
  bool in_class = false;
  for (std::string_view rest = json.AsString(); !rest.empty();) {
    if (const size_t size = ForeignSyntax(rest, in_class); size > 0) {
      json.Refuse(fmt::format("uses {}, which weft does not support in a pattern",
                              Quoted(rest.substr(0, size))));
    }
    const std::string_view item = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    if (item == "[" || item == "]") in_class = item == "[";
    // PCRE2's \s also takes U+180E, which Unicode no longer counts as white space.
    if (item == "\\s" || item == "\\S") {
      out += item == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
    } else {
      out += item;
    }
    rest.remove_prefix(item.size());
  }
  return out;
}

}  // namespace

struct Pattern::Code {
  std::unique_ptr<pcre2_code, Freeing<pcre2_code_free>> compiled;
  bool has_machine_code = false;
};

Pattern Pattern::Regex(const Json& text) {
  return {Translate(text), PCRE2_UCP | PCRE2_MULTILINE, text};
}

Pattern Pattern::Literal(const Json& text) { return {text.AsString(), PCRE2_LITERAL, text}; }

Pattern Pattern::Read(const Json& pattern) {
  return pattern.Has("String") ? Literal(pattern["String"]) : Regex(pattern["Regex"]);
}

Pattern::Pattern(std::string_view text, uint32_t options, const Json& origin) {
  if (origin.AsString().size() > kMaxPatternBytes) {
    origin.Refuse(fmt::format("is longer than the limit of {} bytes", kMaxPatternBytes));
  }
  int error = 0;
  size_t offset = 0;
  Code code;
  code.compiled.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                    options | PCRE2_UTF, &error, &offset, nullptr));
  if (!code.compiled) origin.Refuse(fmt::format("is not a valid pattern: {}", MessageOf(error)));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code.compiled.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0 || text.empty())
    origin.Refuse("can match an empty string, which weft does not support");
  // This fails where executable memory is forbidden, and the interpreter takes over.
  code.has_machine_code = pcre2_jit_compile(code.compiled.get(), PCRE2_JIT_COMPLETE) == 0;
  code_ = std::make_shared<const Code>(std::move(code));
}

struct Pattern::Matcher::State {
  std::unique_ptr<pcre2_match_data, Freeing<pcre2_match_data_free>> match{
      pcre2_match_data_create(1, nullptr)};
  std::unique_ptr<pcre2_match_context, Freeing<pcre2_match_context_free>> context{
      pcre2_match_context_create(nullptr)};
};

Pattern::Matcher::Matcher() : state_(std::make_unique<State>()) {
  if (!state_->match || !state_->context) throw std::bad_alloc();
}

Pattern::Matcher::~Matcher() = default;

std::pair<size_t, size_t> Pattern::Matcher::Find(const Pattern& pattern, std::string_view text,
                                                 size_t from) {
  // A sound pattern may step back over a whole run of spaces, so the allowance follows the text.
  pcre2_set_match_limit(state_->context.get(),
                        std::min<size_t>(100'000 + 16 * text.size(), UINT32_MAX));
  // Checking the UTF-8 again at every match would take quadratic time.
  const int result = (pattern.code_->has_machine_code ? pcre2_jit_match : pcre2_match)(
      pattern.code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
      PCRE2_NO_UTF_CHECK, state_->match.get(), state_->context.get());
  if (result == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (result < 0) {
    Fail("a pattern of the tokenizer cannot handle the text {}: {}", Quoted(text.substr(from)),
         MessageOf(result));
  }
  const size_t* bounds = pcre2_get_ovector_pointer(state_->match.get());
  return {bounds[0], bounds[1]};
}

}  // namespace weft::internal
