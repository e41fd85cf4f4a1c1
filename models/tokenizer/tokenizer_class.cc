#include "weft/models/tokenizer/tokenizer_class.h"

#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "weft/models/tokenizer/pre_tokenizer.h"

namespace weft::internal {
namespace {

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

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

Json Step(const char* type) { return Json::Object().Set("type", type); }

Json ReplaceStep(const char* from, const char* to) {
  return Step("Replace").Set("pattern", Json::Object().Set("String", from)).Set("content", to);
}

Json SentencePieceDecoder(bool strip) {
  Json steps = Json::Array().Push(ReplaceStep("▁", " ")).Push(Step("ByteFallback"));
  steps.Push(Step("Fuse"));
  if (strip) steps.Push(Step("Strip").Set("content", " ").Set("start", 1).Set("stop", 0));
  return Step("Sequence").Set("decoders", steps);
}

Json LlamaSteps(const ClassOptions& options) {
  const bool prefix = options.add_prefix_space.value_or(true).AsBool();
  const char* scheme = options.legacy.value_or(false).AsBool() ? "always" : "first";
  Json metaspace = Step("Metaspace").Set("replacement", "▁").Set("split", false);
  return Json::Object()
      .Set("pre_tokenizer", metaspace.Set("prepend_scheme", prefix ? scheme : "never"))
      .Set("model", Step("BPE").Set("byte_fallback", true))
      .Set("decoder", SentencePieceDecoder(prefix));
}

Json Qwen2Steps(const ClassOptions& options) {
  const Json words = Json::Object().Set("Regex", kQwen2Words);
  const bool prefix = options.add_prefix_space.value_or(false).AsBool();
  const Json steps =
      Json::Array()
          .Push(Step("Split").Set("pattern", words).Set("behavior", "Isolated"))
          .Push(Step("ByteLevel").Set("add_prefix_space", prefix).Set("use_regex", false));
  return Json::Object()
      .Set("normalizer", Step("NFC"))
      .Set("pre_tokenizer", Step("Sequence").Set("pretokenizers", steps))
      .Set("model", Step("BPE"));
}

// The class also splits at spaces, but its normalizer leaves none.
Json GemmaSteps(const ClassOptions& options) {
  Json model = Step("BPE").Set("byte_fallback", true).Set("fuse_unk", true);
  return Json::Object()
      .Set("normalizer", ReplaceStep(" ", "▁"))
      .Set("model", model.Set("unk_token", options.unk_token))
      .Set("decoder", SentencePieceDecoder(false));
}

}  // namespace

TokenizerClass ChooseClass(const Json& config, const Json& model_config, const Json& file) {
  const auto type = model_config.Get<std::string>("model_type", "");
  std::optional<Json> name = config.Find("tokenizer_class");
  if (name) {
    // For these types, transformers trusts its own table more than tokenizer_config.json.
    if (IsOneOf(type, {"qwen2", "mistral", "ministral", "mixtral", "phi3"})) name.reset();
  } else {
    name = model_config.Find("tokenizer_class");
  }
  const TokenizerClass kind = name ? ClassNamed(*name) : ClassOfModelType(type);
  const bool wants_bytes = kind == TokenizerClass::kGpt2 || kind == TokenizerClass::kQwen2;
  if (kind != TokenizerClass::kFollowsFile && file.Has("model") &&
      wants_bytes != IsByteLevel(file)) {
    const Json cause = name ? *name : model_config["model_type"];
    cause.Refuse(fmt::format(
        "is {}, for which transformers takes steps that do not fit this tokenizer.json, since it "
        "is {}byte-level BPE{}",
        cause.Describe(), wants_bytes ? "not " : "",
        name ? "; PreTrainedTokenizerFast follows tokenizer.json" : ""));
  }
  return kind;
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

std::optional<Json> StepsOfClass(TokenizerClass kind, const ClassOptions& options) {
  if (kind == TokenizerClass::kLlama) return LlamaSteps(options);
  if (kind == TokenizerClass::kQwen2) return Qwen2Steps(options);
  if (kind == TokenizerClass::kGemma) return GemmaSteps(options);
  return std::nullopt;
}

}  // namespace weft::internal
