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

// Other classes build steps of their own in place of the file's.
bool HasGpt2Class(const Json& config, const TokenizerSettings::FindJson& find) {
  const Json source =
      config.Has("tokenizer_class") ? config : find("config.json").value_or(Json::Object());
  const Json* name = source.Find("tokenizer_class");
  if (name == nullptr) return source.Get<std::string>("model_type", "") == "gpt2";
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
std::vector<TokenSetting> ReadNamedTokens(const Json& config) {
  std::vector<TokenSetting> tokens;
  for (const std::string_view role : kRoles) {
    if (config.Has(role)) tokens.push_back(ReadToken(config[role], true));
  }
  for (const auto& [key, value] : config.members()) {
    if (key.ends_with("_token") && std::ranges::count(kRoles, key) == 0 &&
        (value.is_string() || (value.is_object() && value.Has("content")))) {
      tokens.push_back(ReadToken(value, true));
    }
  }
  for (const char* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (!config.Has(key) || !config[key].is_object()) continue;
    for (const auto& [name, token] : config[key].members())
      tokens.push_back(ReadToken(token, true));
  }
  return tokens;
}

void AppendListedTokens(const Json* list, std::vector<TokenSetting>& tokens) {
  if (list == nullptr || list->is_object()) return;
  for (const Json& token : list->items()) tokens.push_back(ReadToken(token, true));
}

// The newer key hides the older one.
const Json* ListOfSpecialTokens(const Json& settings) {
  return settings.Find(settings.Has("extra_special_tokens") ? "extra_special_tokens"
                                                            : "additional_special_tokens");
}

// The lower layer of the settings: what the class and tokenizer.json give.
Json DefaultSettings(const Json& file, bool gpt2) {
  Json defaults = Json::Object();
  if (gpt2) {
    for (const char* role : {"bos_token", "eos_token", "unk_token"})
      defaults.Set(role, "<|endoftext|>");
  } else if (const Json* padding = file.Find("padding")) {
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
  const Json* decoder = config.Find("added_tokens_decoder");
  const auto older = [&](const std::string& name) {
    return decoder != nullptr ? Json::Object() : find(name).value_or(Json::Object());
  };
  const Json map = older("special_tokens_map.json"), ids = older("added_tokens.json");

  Json merged = found ? DefaultSettings(file, gpt2) : Json::Object();
  for (const Json& layer : {config, map}) {
    for (const auto& [key, value] : layer.members()) merged.Set(key, value);
  }
  // add_bos_token and add_eos_token are passed over, since tokenizer.json's post-processor wins.
  RequireOff(merged, {"auto_map", "fast_tokenizer_files", "fix_mistral_regex",
                      "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"});
  if (gpt2) add_prefix_space = merged.Has("add_prefix_space") ? merged["add_prefix_space"] : false;
  split_special_tokens = merged.Get<bool>("split_special_tokens", false);
  replace_flags = gpt2 && decoder != nullptr;

  special = ReadNamedTokens(merged);
  absl::flat_hash_set<std::string> named;
  for (const TokenSetting& token : special) named.insert(token.content);
  const Json* listed = ListOfSpecialTokens(config);
  AppendListedTokens(listed, special);
  AppendListedTokens(map.Find("extra_special_tokens"), special);

  if (decoder != nullptr) {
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
  if (decoder == nullptr && file.Has("added_tokens")) {
    for (const Json& token : file["added_tokens"].items()) {
      added[token.Get<int64_t>("id")] =
          ReadToken(token, named.contains(token.Get<std::string>("content")));
    }
  }
  if ((listed == nullptr || listed->is_object()) && !map.Has("extra_special_tokens")) {
    AppendListedTokens(map.Find("additional_special_tokens"), special);
  }
}

}  // namespace weft::internal
