#include "weft/models/tokenizer/settings.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>

#include "weft/io/utf8.h"
#include "weft/models/tokenizer/options.h"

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

// Other classes build steps of their own in place of the file's.
bool HasGpt2Class(const Json& config, const TokenizerSettings::FindJson& find) {
  const Json source =
      config.Has("tokenizer_class") ? config : find("config.json").value_or(Json::Object());
  const std::optional<Json> name = source.Find("tokenizer_class");
  if (!name) return source.Get<std::string>("model_type", "") == "gpt2";
  const std::string_view bare = absl::StripSuffix(name->AsString(), "Fast");
  if (bare != "GPT2Tokenizer" && bare != "PreTrainedTokenizer" && bare != "TokenizersBackend" &&
      bare != "BloomTokenizer") {
    name->Refuse(fmt::format(
        "is {}, whose own rules weft does not implement; PreTrainedTokenizerFast follows "
        "tokenizer.json",
        name->Describe()));
  }
  return bare == "GPT2Tokenizer";
}

// From a string or an object.
TokenSetting ReadToken(const Json& token, bool special) {
  if (token.is_string()) return {token.AsString(), special, !special};
  special = special || token.Get<bool>("special", false);
  return {token.Get<std::string>("content"), special, token.Get<bool>("normalized", !special),
          token};
}

// The tokens that have a role, which a model may add to under names of its own.
std::vector<TokenSetting> ReadNamedTokens(const LayeredSettings& settings) {
  std::vector<TokenSetting> tokens;
  for (const std::string_view role : kRoles) {
    if (const auto token = settings.Find(role)) tokens.push_back(ReadToken(*token, true));
  }
  for (const std::string& key : settings.keys()) {
    const std::optional<Json> value = settings.Find(key);
    if (value && key.ends_with("_token") && std::ranges::count(kRoles, key) == 0 &&
        (value->is_string() || (value->is_object() && value->Has("content")))) {
      tokens.push_back(ReadToken(*value, true));
    }
  }
  for (const char* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    const std::optional<Json> named = settings.Find(key);
    if (!named || !named->is_object()) continue;
    for (const auto& [name, token] : named->members()) tokens.push_back(ReadToken(token, true));
  }
  return tokens;
}

void AppendListedTokens(const std::optional<Json>& list, std::vector<TokenSetting>& tokens) {
  if (!list || list->is_object()) return;
  for (const Json& token : list->items()) tokens.push_back(ReadToken(token, true));
}

// The newer key hides the older one.
std::optional<Json> ListOfSpecialTokens(const Json& settings) {
  return settings.Find(settings.Has("extra_special_tokens") ? "extra_special_tokens"
                                                            : "additional_special_tokens");
}

// The lower layer of the settings: what the class and tokenizer.json give.
LayeredSettings DefaultSettings(const Json& file, bool gpt2) {
  LayeredSettings defaults;
  if (gpt2) {
    for (const char* role : {"bos_token", "eos_token", "unk_token"})
      defaults.Set(role, "<|endoftext|>");
  } else if (const std::optional<Json> padding = file.Find("padding")) {
    defaults.Set("pad_token", (*padding)["pad_token"]);
  }
  return defaults;
}

}  // namespace

TokenizerSettings::TokenizerSettings(const Json& file, const FindJson& find) {
  const std::optional<Json> found = find("tokenizer_config.json");
  const Json config = found.value_or(Json::Object());
  const bool gpt2 = found && HasGpt2Class(config, find);
  // The two older files count only without added_tokens_decoder.
  const std::optional<Json> decoder = config.Find("added_tokens_decoder");
  const auto older = [&](const std::string& name) {
    return decoder ? Json::Object() : find(name).value_or(Json::Object());
  };
  const Json map = older("special_tokens_map.json"), ids = older("added_tokens.json");

  LayeredSettings merged = found ? DefaultSettings(file, gpt2) : LayeredSettings();
  merged.Add(config);
  merged.Add(map);
  // add_bos_token and add_eos_token are passed over, since tokenizer.json's post-processor wins.
  for (const char* key :
       {"auto_map", "fast_tokenizer_files", "fix_mistral_regex",
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"}) {
    RequireOff(merged.Find(key));
  }
  if (gpt2) add_prefix_space = merged.Find("add_prefix_space").value_or(false);
  split_special_tokens = merged.Find("split_special_tokens").value_or(false).AsBool();
  replace_flags = gpt2 && decoder;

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
      added[id] = ReadToken(value, named.contains(value.Get<std::string>("content")));
    }
  }
  absl::flat_hash_set<std::string> named_or_listed;
  for (const TokenSetting& token : special) named_or_listed.insert(token.content);
  for (const auto& [content, id] : ids.members()) {
    added[id.AsInt()] = ReadToken(content, named_or_listed.contains(content));
  }
  if (!decoder && file.Has("added_tokens")) {
    for (const Json& token : file["added_tokens"].items()) {
      added[token.Get<int64_t>("id")] =
          ReadToken(token, named.contains(token.Get<std::string>("content")));
    }
  }
  if ((!listed || listed->is_object()) && !map.Has("extra_special_tokens")) {
    AppendListedTokens(map.Find("additional_special_tokens"), special);
  }
}

}  // namespace weft::internal
