#include "weft/models/tokenizer/added_tokens.h"

#include <fmt/format.h>

#include <map>

#include "weft/base/error.h"
#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"

namespace weft::internal {
namespace {

struct TokenFlags {
  bool special, normalized;
};

int32_t AddTokenTo(Vocabulary& vocabulary, const std::string& content, const Json& id,
                   const Json& options) {
  RequireOff(options, {"lstrip", "rstrip", "single_word"});
  if (content.empty() || content.size() > kMaxAddedTokenBytes) {
    const std::string complaint =
        fmt::format("must have 1 to {} bytes, not {}", kMaxAddedTokenBytes, content.size());
    if (options.Has("content")) options["content"].Refuse(complaint);
    Fail("the added token {} {}", Quoted(content), complaint);
  }
  return vocabulary.Add(content, id);
}

}  // namespace

AddedTokens::AddedTokens(const Json& file, const TokenizerSettings& settings,
                         Vocabulary& vocabulary) {
  std::map<std::string, std::pair<int32_t, TokenFlags>> tokens;
  if (const std::optional<Json> own = file.Find("added_tokens")) {
    for (const Json& token : own->items()) {
      const std::string& content = token["content"].AsString();
      const bool special = token.Get<bool>("special", false);
      tokens[content] = {AddTokenTo(vocabulary, content, token["id"], token),
                         {special, token.Get<bool>("normalized", !special)}};
    }
  }
  // A token of the settings keeps the id that the vocabulary has for it, or takes the next one.
  const auto add = [&](const TokenSetting& token) {
    if (token.content.empty()) return;
    const int64_t wanted = vocabulary.IdOf(token.content).value_or(vocabulary.size());
    const int32_t id = AddTokenTo(vocabulary, token.content, wanted, token.options);
    const TokenFlags given = {token.special, token.normalized};
    TokenFlags& flags = tokens.try_emplace(token.content, id, given).first->second.second;
    if (settings.replace_flags) {
      flags = given;
    } else if (!flags.special) {
      flags = {given.special, flags.normalized && given.normalized};
    }
  };
  for (const auto& [order, token] : settings.added) add(token);
  for (const TokenSetting& token : settings.special) {
    if (!tokens.contains(token.content)) add(token);
  }

  for (const auto& [content, token] : tokens) {
    const auto [id, flags] = token;
    if (flags.special) special_.insert(id);
    (flags.normalized ? normalized_ : raw_)
        .Add(content, flags.special && settings.split_special_tokens ? Trie::kLeftAsText : id);
  }
}

void AddedTokens::Split(std::string_view text, OnText on_text, OnToken on_token) const {
  raw_.Split(
      text, [&](std::string_view rest) { normalized_.Split(rest, on_text, on_token); }, on_token);
}

void AddedTokens::Trie::Add(std::string_view token, int32_t id) {
  is_first_byte_[static_cast<uint8_t>(token[0])] = true;
  int32_t node = 0;
  for (const char byte : token) {
    const auto [edge, is_new] = edges_.try_emplace({node, byte}, ids_.size());
    if (is_new) ids_.push_back(-1);
    node = edge->second;
  }
  ids_[node] = id;
}

void AddedTokens::Trie::Split(std::string_view text, OnText on_text, OnToken on_token) const {
  size_t reported = 0;
  for (size_t start = 0; start < text.size(); ++start) {
    if (!is_first_byte_[static_cast<uint8_t>(text[start])]) continue;
    int32_t node = 0;
    int32_t id = -1;
    size_t end = 0;
    for (size_t at = start; at < text.size(); ++at) {
      const auto edge = edges_.find({node, text[at]});
      if (edge == edges_.end()) break;
      node = edge->second;
      if (ids_[node] >= 0) {
        id = ids_[node];
        end = at + 1;
      }
    }
    if (id < 0) continue;
    if (id != kLeftAsText) {
      if (start > reported) on_text(text.substr(reported, start - reported));
      on_token(id);
      reported = end;
    }
    start = end - 1;
  }
  if (reported < text.size()) on_text(text.substr(reported));
}

}  // namespace weft::internal
