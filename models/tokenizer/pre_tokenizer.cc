#include "weft/models/tokenizer/pre_tokenizer.h"

#include "weft/models/tokenizer/options.h"

namespace weft::internal {
namespace {

// GPT-2's words, which the format builds into ByteLevel.
constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Pattern ReadCuttingStep(const Json& step) {
  const Json& type = step["type"];
  if (type.AsString() == "Digits") {
    return Pattern::Regex(step.Get<bool>("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
  }
  if (type.AsString() == "ByteLevel") type.Refuse("is ByteLevel, which must be the last step");
  if (type.AsString() != "Split") Unsupported(type);
  if (step["behavior"].AsString() != "Isolated") Unsupported(step["behavior"]);
  RequireOff(step, {"invert"});
  const Json& pattern = step["pattern"];
  return pattern.Has("String") ? Pattern::Literal(pattern["String"])
                               : Pattern::Regex(pattern["Regex"]);
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& file, const std::optional<Json>& add_prefix_space) {
  const std::vector<Json> steps = StepsOf(file, "pre_tokenizer", "pretokenizers");
  for (const Json& step : steps) {
    if (&step != &steps.back() || step["type"].AsString() != "ByteLevel") {
      patterns_.push_back(ReadCuttingStep(step));
    }
  }
  if (patterns_.size() == steps.size()) {
    file["pre_tokenizer"].Refuse("lacks a ByteLevel step, and weft supports only byte-level BPE");
  }
  byte_level_at_ = patterns_.size();
  add_prefix_space_ = add_prefix_space.value_or(steps.back()["add_prefix_space"]).AsBool();
  if (add_prefix_space && add_prefix_space_ && byte_level_at_ > 0) {
    add_prefix_space->Refuse(
        "is true, which is ambiguous: tokenizer.json cuts the text first, so the space could go "
        "before the text or before each piece");
  }
  if (steps.back().Get<bool>("use_regex", true))
    patterns_.push_back(Pattern::Regex(kByteLevelWords));
}

void PreTokenizer::Splitter::Apply(size_t step, std::string_view text, OnWord on_word) {
  if (step == steps_.byte_level_at_ && steps_.add_prefix_space_ && text[0] != ' ') {
    text = prefixed_.assign(" ").append(text);
  }
  if (step == steps_.patterns_.size()) return on_word(text);
  for (size_t at = 0; at < text.size();) {
    const auto [begin, end] = matcher_.Find(steps_.patterns_[step], text, at);
    if (at < begin) Apply(step + 1, text.substr(at, begin - at), on_word);
    if (begin < end) Apply(step + 1, text.substr(begin, end - begin), on_word);
    at = end;
  }
}

}  // namespace weft::internal
