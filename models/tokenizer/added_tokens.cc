#include "weft/models/tokenizer/added_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/unicode.h"

namespace weft::internal {
namespace {

constexpr std::string_view kWordCharacter = R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])";

int32_t AddTokenTo(Vocabulary& vocabulary, const TokenSetting& token, const Json& id) {
  if (token.content.empty() || token.content.size() > kMaxAddedTokenBytes) {
    token.origin.Refuse(
        fmt::format("must have 1 to {} bytes, not {}", kMaxAddedTokenBytes, token.content.size()));
  }
  return vocabulary.Add(token.content, id);
}

// The tokens of the file and of the settings, by id.
std::map<int32_t, TokenSetting> GatherTokens(const Json& file, const TokenizerSettings& settings,
                                             Vocabulary& vocabulary) {
  std::map<int32_t, TokenSetting> tokens;
  if (const std::optional<Json> own = file.Find("added_tokens")) {
    for (const Json& entry : own->items()) {
      const TokenSetting token = TokenSetting::Read(entry, false);
      tokens[AddTokenTo(vocabulary, token, entry["id"])] = token;
    }
  }
  // A token of the settings keeps the id that the vocabulary has for it, or takes the next one.
  const auto add = [&](const TokenSetting& token) {
    if (token.content.empty()) return;
    const int64_t wanted = vocabulary.IdOf(token.content).value_or(vocabulary.size());
    TokenFlags& flags =
        tokens.try_emplace(AddTokenTo(vocabulary, token, wanted), token).first->second.flags;
    const TokenFlags before = std::exchange(flags, token.flags);
    if (settings.replace_flags) return;
    flags.special = before.special || flags.special;
    flags.normalized = before.normalized && (before.special || flags.normalized);
  };
  for (const auto& [order, token] : settings.added) add(token);
  for (const TokenSetting& token : settings.special) {
    const auto known = tokens.find(vocabulary.IdOf(token.content).value_or(-1));
    if (known == tokens.end()) add(token);
    if (settings.reset_special && !token.content.empty()) {
      tokens[vocabulary.IdOf(token.content).value_or(-1)].flags = {.special = true};
    }
  }
  return tokens;
}

}  // namespace

AddedTokens::AddedTokens(const Json& file, const TokenizerSettings& settings,
                         const Normalizer& normalizer, Vocabulary& vocabulary)
    : word_character_(Pattern::Regex(kWordCharacter)),
      split_special_tokens_(settings.split_special_tokens) {
  const std::map<int32_t, TokenSetting> tokens = GatherTokens(file, settings, vocabulary);
  Pattern::Matcher matcher;
  std::string buffer;
  // Special tokens go first, since they win where two tokens normalize to the same text.
  for (const bool special : {true, false}) {
    for (const auto& [id, token] : tokens) {
      if (token.flags.special != special) continue;
      if (special) special_.insert(id);
      if (!token.flags.normalized) {
        raw_.Add(token.content, {id, token.flags});
        continue;
      }
      const std::string_view text = normalizer.Apply({token.content}, matcher, buffer).text;
      if (text.empty()) token.origin.Refuse("is empty once it is normalized");
      normalized_.Add(text, {id, token.flags});
    }
  }
}

void AddedTokens::Split(const Trie& trie, Piece piece, Pattern::Matcher& matcher, OnText on_text,
                        OnToken on_token) const {
  const std::string_view text = piece.text;
  size_t reported = 0;
  size_t space_end = 0;  // Of the last run of white space, which is then measured only once.
  // No other token is found inside one that stays in the text.
  for (Trie::Match match = trie.Find(text, 0); match.token != nullptr;
       match = trie.Find(text, match.end)) {
    const TokenFlags& flags = match.token->flags;
    if (flags.special && split_special_tokens_) continue;
    if (flags.single_word && TouchesWord(text, match, matcher)) continue;
    size_t begin = match.begin;
    size_t end = match.end;
    if (flags.lstrip) {
      begin =
          reported + TrimEnd(text.substr(reported, std::max(begin, reported) - reported)).size();
    }
    if (flags.rstrip) {
      if (end > space_end) space_end = text.size() - TrimStart(text.substr(end)).size();
      end = space_end;
    }
    if (begin >= end) continue;  // It is white space that the token before it has taken.
    if (begin > reported) on_text(piece.Part(reported, begin));
    on_token(match.token->id, match.end);
    reported = end;
  }
  if (reported < text.size()) on_text(piece.Part(reported, text.size()));
}

bool AddedTokens::TouchesWord(std::string_view text, Trie::Match match,
                              Pattern::Matcher& matcher) const {
  const auto is_word = [&](std::string_view character) {
    return matcher.Find(word_character_, character, 0).first == 0;
  };
  return (match.begin > 0 && is_word(LastCharacter(text.substr(0, match.begin)))) ||
         (match.end < text.size() && is_word(FirstCharacter(text.substr(match.end))));
}

void AddedTokens::Trie::Add(std::string_view text, Token token) {
  is_first_byte_[static_cast<uint8_t>(text[0])] = true;
  int32_t node = 0;
  for (const char byte : text) {
    const auto [edge, is_new] = edges_.try_emplace({node, byte}, tokens_.size());
    if (is_new) tokens_.emplace_back();
    node = edge->second;
  }
  if (!tokens_[node]) tokens_[node] = token;
}

AddedTokens::Trie::Match AddedTokens::Trie::Find(std::string_view text, size_t from) const {
  Match match = {};
  for (size_t start = from; start < text.size() && match.token == nullptr; ++start) {
    if (!is_first_byte_[static_cast<uint8_t>(text[start])]) continue;
    int32_t node = 0;
    for (size_t at = start; at < text.size(); ++at) {
      const auto edge = edges_.find({node, text[at]});
      if (edge == edges_.end()) break;
      node = edge->second;
      if (const std::optional<Token>& token = tokens_[node]) match = {start, at + 1, &*token};
    }
  }
  return match;
}

}  // namespace weft::internal
