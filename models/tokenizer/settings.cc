#include "weft/models/tokenizer/settings.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/tokenizer_class.h"

namespace weft::internal {
namespace {

constexpr std::string_view kRoles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

// Settings from several files, of which the last to have a key wins. Each value stays in the tree
// of its file, so that a message can name where it came from.
class LayeredSettings {
 public:
  void Add(const Json& layer) {
    for (const auto& [key, value] : layer.members()) Set(key, value);
  }
  void Set(const std::string& key, const Json& value) {
    if (values_.insert_or_assign(key, value).second) keys_.push_back(key);
  }

  // The keys are in the order in which they first appeared.
  const std::vector<std::string>& keys() const { return keys_; }
  std::optional<Json> Find(std::string_view key) const {
    const auto found = values_.find(key);
    if (found == values_.end() || found->second.is_null()) return std::nullopt;
    return found->second;
  }

 private:
  std::vector<std::string> keys_;
  std::map<std::string, Json, std::less<>> values_;
};

// The tokens that have a role, which a model may add to under names of its own.
std::vector<TokenSetting> ReadNamedTokens(const LayeredSettings& settings) {
  std::vector<TokenSetting> tokens;
  for (const std::string_view role : kRoles) {
    if (const auto token = settings.Find(role)) tokens.push_back(TokenSetting::Read(*token, true));
  }
  for (const std::string& key : settings.keys()) {
    const std::optional<Json> value = settings.Find(key);
    if (value && key.ends_with("_token") && std::ranges::count(kRoles, key) == 0 &&
        (value->is_string() || (value->is_object() && value->Has("content")))) {
      tokens.push_back(TokenSetting::Read(*value, true));
    }
  }
  for (const char* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    const std::optional<Json> named = settings.Find(key);
    if (!named || !named->is_object()) continue;
    for (const auto& [name, token] : named->members())
      tokens.push_back(TokenSetting::Read(token, true));
  }
  return tokens;
}

void AppendListedTokens(const std::optional<Json>& list, std::vector<TokenSetting>& tokens) {
  if (!list || list->is_object()) return;
  for (const Json& token : list->items()) tokens.push_back(TokenSetting::Read(token, true));
}

// The newer key hides the older one.
std::optional<Json> ListOfSpecialTokens(const Json& settings) {
  return settings.Find(settings.Has("extra_special_tokens") ? "extra_special_tokens"
                                                            : "additional_special_tokens");
}

// The lower layer of the settings: what the class and tokenizer.json give.
LayeredSettings DefaultSettings(const Json& file, TokenizerClass kind) {
  LayeredSettings defaults;
  if (const std::optional<Json> padding = file.Find("padding");
      padding && kind != TokenizerClass::kGpt2) {
    defaults.Set("pad_token", (*padding)["pad_token"]);
  }
  for (const auto& [role, token] : DefaultTokens(kind)) defaults.Set(role, token);
  return defaults;
}

std::optional<std::string> TokenOfRole(const LayeredSettings& settings, std::string_view role) {
  const std::optional<Json> token = settings.Find(role);
  if (!token) return std::nullopt;
  return TokenSetting::Read(*token, true).content;
}

}  // namespace

TokenSetting TokenSetting::Read(const Json& token, bool special) {
  if (token.is_string()) return {token.AsString(), {special, !special}, token};
  special = special || token.Get<bool>("special", false);
  return {token.Get<std::string>("content"),
          {special, token.Get<bool>("normalized", !special), token.Get<bool>("lstrip", false),
           token.Get<bool>("rstrip", false), token.Get<bool>("single_word", false)},
          token["content"]};
}

std::optional<Json> FindJsonIn(const Tokenizer::FindFile& files, const std::string& name,
                               std::string_view source) {
  std::optional<std::string> text = files ? files(name) : std::nullopt;
  if (!text) return std::nullopt;
  return Json::Parse(*std::move(text),
                     std::filesystem::path(source).replace_filename(name).string());
}

TokenizerSettings::TokenizerSettings(const Json& file, const Tokenizer::FindFile& files,
                                     std::string_view source) {
  const auto find = [&](const std::string& name) { return FindJsonIn(files, name, source); };
  const std::optional<Json> found = find("tokenizer_config.json");
  const Json config = found.value_or(Json::Object());
  const TokenizerClass kind =
      found ? ChooseClass(config, find("config.json").value_or(Json::Object()))
            : TokenizerClass::kFollowsFile;
  // The two older files count only without added_tokens_decoder.
  const std::optional<Json> decoder = config.Find("added_tokens_decoder");
  const auto older = [&](const std::string& name) {
    return decoder ? Json::Object() : find(name).value_or(Json::Object());
  };
  const Json map = older("special_tokens_map.json"), ids = older("added_tokens.json");

  LayeredSettings merged = found ? DefaultSettings(file, kind) : LayeredSettings();
  merged.Add(config);
  merged.Add(map);
  // add_bos_token and add_eos_token are passed over, since tokenizer.json's post-processor wins.
  for (const char* key :
       {"auto_map", "fast_tokenizer_files", "fix_mistral_regex",
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"}) {
    RequireOff(merged.Find(key));
  }
  CheckPrefixSpace(kind, merged.Find("add_prefix_space"), file);
  if (kind == TokenizerClass::kGpt2)
    add_prefix_space = merged.Find("add_prefix_space").value_or(false);
  split_special_tokens = merged.Find("split_special_tokens").value_or(false).AsBool();
  replace_flags = kind != TokenizerClass::kFollowsFile && decoder;
  reset_special = kind == TokenizerClass::kQwen2;
  bos_token = TokenOfRole(merged, "bos_token");
  eos_token = TokenOfRole(merged, "eos_token");

  special = ReadNamedTokens(merged);
  absl::flat_hash_set<std::string> named;
  for (const TokenSetting& token : special) named.insert(token.content);
  const std::optional<Json> listed = ListOfSpecialTokens(config);
  AppendListedTokens(listed, special);
  AppendListedTokens(map.Find("extra_special_tokens"), special);

  if (decoder) {
    for (const auto& [key, value] : decoder->members()) {
      int64_t id = 0;
      if (!absl::SimpleAtoi(key, &id))
        decoder->Refuse(fmt::format("has {} for an id", Quoted(key)));
      added[id] = TokenSetting::Read(value, named.contains(value.Get<std::string>("content")));
    }
  }
  absl::flat_hash_set<std::string> named_or_listed;
  for (const TokenSetting& token : special) named_or_listed.insert(token.content);
  for (const auto& [content, id] : ids.members()) {
    added[id.AsInt()] = TokenSetting::Read(content, named_or_listed.contains(content));
  }
  if (!decoder && file.Has("added_tokens")) {
    for (const Json& token : file["added_tokens"].items()) {
      added[token.Get<int64_t>("id")] =
          TokenSetting::Read(token, named.contains(token.Get<std::string>("content")));
    }
  }
  if ((!listed || listed->is_object()) && !map.Has("extra_special_tokens")) {
    AppendListedTokens(map.Find("additional_special_tokens"), special);
  }
}

}  // namespace weft::internal
