#include "weft/models/tokenizer/pre_tokenizer.h"

#include <algorithm>

#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/unicode.h"

namespace weft::internal {
namespace {

using Behavior = PreTokenizer::Behavior;

// GPT-2's words, which the format builds into ByteLevel.
constexpr std::string_view kByteLevelWords =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

Behavior ReadBehavior(const Json& name) {
  if (name.AsString() == "Isolated") return Behavior::kIsolated;
  if (name.AsString() == "Removed") return Behavior::kRemoved;
  if (name.AsString() == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name.AsString() == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name.AsString() == "Contiguous") return Behavior::kContiguous;
  Unsupported(name);
}

PreTokenizer::Cut ReadCut(const Json& step) {
  const Json& type = step["type"];
  if (type.AsString() == "Digits") {
    return {Pattern::Regex(step.Get<bool>("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")};
  }
  if (type.AsString() == "Punctuation") {
    return {Pattern::Regex(PunctuationRegex()),
            ReadBehavior(step.Find("behavior").value_or("Isolated"))};
  }
  if (type.AsString() != "Split") Unsupported(type);
  return {Pattern::Read(step["pattern"]), ReadBehavior(step["behavior"]),
          step.Get<bool>("invert", false)};
}

// Whether two neighbours, each a match or a stretch between matches, stay in one word.
bool StayTogether(Behavior behavior, bool left_matches, bool right_matches) {
  return (behavior == Behavior::kMergedWithPrevious && !left_matches && right_matches) ||
         (behavior == Behavior::kMergedWithNext && left_matches && !right_matches) ||
         (behavior == Behavior::kContiguous && left_matches == right_matches);
}

}  // namespace

bool IsByteLevel(const Json& file) {
  return std::ranges::any_of(StepsOf(file, "pre_tokenizer", "pretokenizers"),
                             [](const Json& step) { return step["type"] == "ByteLevel"; });
}

PreTokenizer::PreTokenizer(const Json& file, const std::optional<Json>& add_prefix_space) {
  const std::vector<Json> steps = StepsOf(file, "pre_tokenizer", "pretokenizers");
  bool has_metaspace = false;
  for (const Json& step : steps) {
    const Json& type = step["type"];
    if (type.AsString() == "ByteLevel") {
      if (&step != &steps.back()) type.Refuse("is ByteLevel, which must be the last step");
      AddByteLevel(step, add_prefix_space);
    } else if (type.AsString() == "Metaspace") {
      if (has_metaspace) type.Refuse("is a second Metaspace, which weft does not support");
      has_metaspace = true;
      const Metaspace metaspace(step);
      steps_.emplace_back(metaspace);
      if (metaspace.split) {
        steps_.emplace_back(Cut{Pattern::Literal(metaspace.marker), Behavior::kMergedWithNext});
      }
    } else {
      steps_.emplace_back(ReadCut(step));
    }
  }
}

void PreTokenizer::AddByteLevel(const Json& step, const std::optional<Json>& add_prefix_space) {
  if (add_prefix_space.value_or(step["add_prefix_space"]).AsBool()) {
    if (add_prefix_space && !steps_.empty()) {
      add_prefix_space->Refuse(
          "is true, which is ambiguous: tokenizer.json cuts the text first, so the space could go "
          "before the text or before each piece");
    }
    steps_.emplace_back(PrefixSpace());
  }
  if (step.Get<bool>("use_regex", true)) steps_.emplace_back(Cut{Pattern::Regex(kByteLevelWords)});
}

void PreTokenizer::Splitter::Apply(size_t step, Piece piece, OnWord on_word) {
  if (step == pre_tokenizer_.steps_.size()) return on_word(piece.text);
  const auto& options = pre_tokenizer_.steps_[step];
  if (std::holds_alternative<Cut>(options)) return ApplyCut(step, piece, on_word);
  if (const auto* metaspace = std::get_if<Metaspace>(&options)) {
    piece = {MarkSpaces(*metaspace, piece)};
  } else if (piece.text[0] != ' ') {
    piece = {prefixed_.assign(" ").append(piece.text)};
  }
  Apply(step + 1, piece, on_word);
}

void PreTokenizer::Splitter::ApplyCut(size_t step, Piece piece, OnWord on_word) {
  const Cut& cut = std::get<Cut>(pre_tokenizer_.steps_[step]);
  size_t word = 0;  // Where the word starts that has not been passed on.
  bool last_matches = false;
  const auto end_word = [&](size_t end) {
    if (word < end && !(cut.behavior == Behavior::kRemoved && last_matches)) {
      Apply(step + 1, piece.Part(word, end), on_word);
    }
    word = end;
  };
  const auto add = [&](size_t begin, bool matches) {
    if (!StayTogether(cut.behavior, last_matches, matches)) end_word(begin);
    last_matches = matches;
  };
  for (size_t at = 0; at < piece.text.size();) {
    const auto [begin, end] = matcher_.Find(cut.pattern, piece.text, at);
    if (at < begin) add(at, cut.invert);
    if (begin < end) add(begin, !cut.invert);
    at = end;
  }
  end_word(piece.text.size());
}

std::string_view PreTokenizer::Splitter::MarkSpaces(const Metaspace& metaspace, Piece piece) {
  const bool wanted = metaspace.prepend == Metaspace::Prepend::kAlways ||
                      (metaspace.prepend == Metaspace::Prepend::kFirst && piece.head > 0);
  const bool present = piece.text[0] == ' ' || piece.text.starts_with(metaspace.marker);
  marked_ = wanted && !present ? metaspace.marker : "";
  for (const char byte : piece.text) {
    if (byte == ' ') {
      marked_ += metaspace.marker;
    } else {
      marked_ += byte;
    }
  }
  return marked_;
}

}  // namespace weft::internal
