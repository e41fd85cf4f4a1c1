#include "weft/models/tokenizer/tokenizer_class.h"

#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "weft/models/tokenizer/metaspace.h"
#include "weft/models/tokenizer/options.h"

namespace weft::internal {
namespace {

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

TokenizerClass ClassOfModelType(std::string_view type) {
  if (type == "gpt2") return TokenizerClass::kGpt2;
  if (IsOneOf(type, {"qwen2", "qwen2_moe", "qwen3", "qwen3_moe"})) return TokenizerClass::kQwen2;
  if (IsOneOf(type, {"gemma", "gemma2", "gemma3", "gemma3_text"})) return TokenizerClass::kGemma;
  return TokenizerClass::kFollowsFile;
}

TokenizerClass ClassNamed(const Json& name) {
  const std::string_view bare = absl::StripSuffix(name.AsString(), "Fast");
  if (bare == "GPT2Tokenizer") return TokenizerClass::kGpt2;
  if (bare == "LlamaTokenizer") return TokenizerClass::kLlama;
  if (bare == "Qwen2Tokenizer") return TokenizerClass::kQwen2;
  if (bare == "GemmaTokenizer") return TokenizerClass::kGemma;
  if (IsOneOf(bare, {"PreTrainedTokenizer", "TokenizersBackend", "BloomTokenizer"})) {
    return TokenizerClass::kFollowsFile;
  }
  name.Refuse(
      fmt::format("is {}, whose own rules weft does not implement; PreTrainedTokenizerFast follows "
                  "tokenizer.json",
                  name.Describe()));
}

bool AddsPrefixSpace(const Json& file) {
  const auto adds = [](const Json& step) {
    const auto type = step.Get<std::string>("type");
    if (type == "Metaspace") return Metaspace(step).prepend != Metaspace::Prepend::kNever;
    return type == "ByteLevel" ? step.Get<bool>("add_prefix_space", true) : type == "Prepend";
  };
  return std::ranges::any_of(StepsOf(file, "normalizer", "normalizers"), adds) ||
         std::ranges::any_of(StepsOf(file, "pre_tokenizer", "pretokenizers"), adds);
}

}  // namespace

TokenizerClass ChooseClass(const Json& config, const Json& model_config) {
  const auto type = model_config.Get<std::string>("model_type", "");
  std::optional<Json> name = config.Find("tokenizer_class");
  if (name) {
    // For these types, transformers trusts its own table more than tokenizer_config.json.
    if (IsOneOf(type, {"qwen2", "mistral", "ministral", "mixtral", "phi3"})) name.reset();
  } else {
    name = model_config.Find("tokenizer_class");
  }
  return name ? ClassNamed(*name) : ClassOfModelType(type);
}

std::vector<std::pair<const char*, const char*>> DefaultTokens(TokenizerClass kind) {
  constexpr const char* kEnd = "<|endoftext|>";
  switch (kind) {
    case TokenizerClass::kGpt2:
      return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}};
    case TokenizerClass::kLlama:
      return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
    case TokenizerClass::kQwen2:
      return {{"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", kEnd}};
    case TokenizerClass::kGemma:
      return {{"bos_token", "<bos>"},
              {"eos_token", "<eos>"},
              {"unk_token", "<unk>"},
              {"pad_token", "<pad>"},
              {"mask_token", "<mask>"}};
    case TokenizerClass::kFollowsFile:
      break;
  }
  return {};
}

void CheckPrefixSpace(TokenizerClass kind, const std::optional<Json>& setting, const Json& file) {
  if (kind != TokenizerClass::kLlama && kind != TokenizerClass::kQwen2) return;
  if (!setting || setting->AsBool() == AddsPrefixSpace(file)) return;
  setting->Refuse(fmt::format("is {}, but the steps of tokenizer.json, which weft follows, add {}",
                              setting->Describe(), setting->AsBool() ? "none" : "one"));
}

}  // namespace weft::internal
