#include "weft/models/tokenizer/normalizer.h"

#include <fmt/format.h>

#include <utility>

#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"

namespace weft::internal {
namespace {

// As Replacement::Append does for a Replace step.
size_t AppendInForm(Piece piece, NormalForm form, std::string& out) {
  // Marks after the head may merge into its last character, so characters are counted, not bytes.
  std::string head;
  AppendNormalized(piece.text.substr(0, piece.head), form, head);
  AppendNormalized(piece.text, form, out);
  std::string_view rest = out;
  for (size_t count = CountCharacters(head); count > 0 && !rest.empty(); --count) {
    rest.remove_prefix(FirstCharacter(rest).size());
  }
  return out.size() - rest.size();
}

}  // namespace

Normalizer::Normalizer(const Json& file) {
  size_t growth = 1;
  for (const Json& step : StepsOf(file, "normalizer", "normalizers")) {
    const std::string& type = step["type"].AsString();
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      steps_.emplace_back(
          NormalForm{.compatibility = type[2] == 'K', .composed = type.back() == 'C'});
    } else if (type == "Replace") {
      steps_.emplace_back(Replacement(step, growth));
    } else if (type == "Prepend") {
      const std::string& prefix = step["prepend"].AsString();
      if (prefix.size() > kMaxAddedTokenBytes) {
        step["prepend"].Refuse(
            fmt::format("is longer than the limit of {} bytes", kMaxAddedTokenBytes));
      }
      steps_.emplace_back(prefix);
    } else {
      Unsupported(step["type"]);
    }
  }
}

Piece Normalizer::Apply(Piece piece, Pattern::Matcher& matcher, std::string& buffer) const {
  for (const auto& step : steps_) {
    if (piece.text.empty()) break;
    std::string out;
    if (const auto* form = std::get_if<NormalForm>(&step)) {
      piece.head = AppendInForm(piece, *form, out);
    } else if (const auto* replacement = std::get_if<Replacement>(&step)) {
      piece.head = replacement->Append(piece.text, matcher, out, piece.head);
    } else {
      const auto& prefix = std::get<std::string>(step);
      out.append(prefix).append(piece.text);
      if (piece.head > 0) piece.head += prefix.size();
    }
    buffer = std::move(out);
    piece.text = buffer;
  }
  return piece;
}

}  // namespace weft::internal
