#include "weft/models/tokenizer/tokenizer.h"

#include <algorithm>
#include <filesystem>

#include "weft/base/error.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/utf8.h"
#include "weft/models/tokenizer/added_tokens.h"
#include "weft/models/tokenizer/bpe.h"
#include "weft/models/tokenizer/options.h"
#include "weft/models/tokenizer/pre_tokenizer.h"
#include "weft/models/tokenizer/settings.h"
#include "weft/models/tokenizer/vocabulary.h"

namespace weft {
namespace {

using internal::Json;
using internal::StepsOf;
using internal::Unsupported;

// What the post-processor puts around a text.
struct Surroundings {
  std::vector<int64_t> before, after;
};

Surroundings ReadTemplate(const Json& step, int64_t vocabulary_size) {
  Surroundings result;
  int texts = 0;
  for (const Json& piece : step["single"].items()) {
    if (piece.Has("Sequence")) {
      ++texts;
      continue;
    }
    const Json& token = step["special_tokens"][piece["SpecialToken"]["id"].AsString()];
    for (const Json& id : token["ids"].items()) {
      (texts == 0 ? result.before : result.after).push_back(id.AsInt(0, vocabulary_size - 1));
    }
    if (result.before.size() + result.after.size() > internal::kMaxTemplateTokens) {
      step["single"].Refuse(
          fmt::format("adds more tokens than the limit of {}", internal::kMaxTemplateTokens));
    }
  }
  if (texts != 1) step["single"].Refuse("must hold the text exactly once");
  return result;
}

Surroundings ReadPostProcessor(const Json& file, int64_t vocabulary_size) {
  std::optional<Surroundings> result;
  for (const Json& step : StepsOf(file, "post_processor", "processors")) {
    const Json& type = step["type"];
    if (type.AsString() == "ByteLevel") continue;  // It changes offsets, never ids.
    if (type.AsString() != "TemplateProcessing" || result) Unsupported(type);
    result = ReadTemplate(step, vocabulary_size);
  }
  return result.value_or(Surroundings());
}

// Refuses other kinds of tokenizer before their parts can give a less helpful message.
void CheckIsByteLevelBpe(const Json& file) {
  const std::optional<Json> type = file["model"].Find("type");
  if (type && type->AsString() != "BPE") Unsupported(*type);
  internal::RequireOff(file["model"], {"byte_fallback", "continuing_subword_prefix", "dropout",
                                       "end_of_word_suffix"});
  for (const Json& step : StepsOf(file, "normalizer", "normalizers")) Unsupported(step["type"]);
  for (const Json& step : StepsOf(file, "decoder", "decoders")) {
    if (step["type"].AsString() != "ByteLevel") Unsupported(step["type"]);
  }
}

}  // namespace

struct Tokenizer::Parts {
  Parts(const Json& file, const internal::TokenizerSettings& settings)
      : pre_tokenizer(file, settings.add_prefix_space),
        vocabulary(file["model"]["vocab"]),
        bpe(file["model"], vocabulary),
        added(file, settings, vocabulary),
        surroundings(ReadPostProcessor(file, vocabulary.size())) {}

  internal::PreTokenizer pre_tokenizer;
  internal::Vocabulary vocabulary;
  internal::Bpe bpe;
  internal::AddedTokens added;
  Surroundings surroundings;
};

Tokenizer Tokenizer::Load(const std::string& path) {
  const auto beside = [&](const std::string& name) -> std::optional<std::string> {
    const std::string other = std::filesystem::path(path).replace_filename(name);
    if (std::filesystem::path(path).filename() != "tokenizer.json" || !internal::IsFile(other)) {
      return std::nullopt;
    }
    return internal::ReadFile(other, internal::kMaxJsonBytes);
  };
  return FromJson(internal::ReadFile(path, internal::kMaxJsonBytes), path, beside);
}

Tokenizer Tokenizer::FromJson(std::string json, std::string_view source, const FindFile& beside) {
  const Json file = Json::Parse(std::move(json), source);
  CheckIsByteLevelBpe(file);
  const auto find = [&](const std::string& name) -> std::optional<Json> {
    std::optional<std::string> text = beside ? beside(name) : std::nullopt;
    if (!text) return std::nullopt;
    return Json::Parse(*std::move(text),
                       std::filesystem::path(source).replace_filename(name).string());
  };
  return Tokenizer(std::make_shared<const Parts>(file, internal::TokenizerSettings(file, find)));
}

std::vector<int64_t> Tokenizer::Encode(std::string_view text, Special special) const {
  if (const size_t bad = internal::FindInvalidUtf8(text); bad != std::string_view::npos) {
    Fail("the text to tokenize is not UTF-8: byte 0x{:02X} at offset {}",
         static_cast<uint8_t>(text[bad]), bad);
  }
  std::vector<int64_t> ids;
  if (special == Special::kWith) ids = parts_->surroundings.before;
  internal::Bpe::Encoder encoder(parts_->bpe, ids);
  internal::PreTokenizer::Splitter splitter(parts_->pre_tokenizer);
  parts_->added.Split(
      text,
      [&](std::string_view between) {
        splitter.Split(between, [&](std::string_view word) { encoder.Append(word); });
      },
      [&](int32_t id) { ids.push_back(id); });
  if (special == Special::kWith) {
    std::ranges::copy(parts_->surroundings.after, std::back_inserter(ids));
  }
  return ids;
}

std::optional<std::string> Tokenizer::RepeatedBosWarning(std::span<const int64_t> ids,
                                                         std::string_view what) const {
  const auto& [before, after] = parts_->surroundings;
  if (before.empty() || ids.size() <= before.size() + after.size() ||
      ids[before.size()] != before.front()) {
    return std::nullopt;
  }
  return fmt::format(
      "warning: {} starts with {}, which the tokenizer adds too, so the model gets two "
      "beginning-of-text (BOS) tokens; leave it out to get one",
      what, internal::Quoted(Decode(ids.first(1))));
}

std::string Tokenizer::Decode(std::span<const int64_t> ids, Special special) const {
  std::string bytes;
  for (const int64_t id : ids) bytes += BytesOf(id, special);
  return internal::ReplaceInvalidUtf8(bytes);
}

int64_t Tokenizer::vocabulary_size() const { return parts_->vocabulary.size(); }

std::optional<int64_t> Tokenizer::IdOf(std::string_view token) const {
  return parts_->vocabulary.IdOf(token);
}

std::string_view Tokenizer::BytesOf(int64_t id, Special special) const {
  if (special == Special::kWithout && parts_->added.IsSpecial(id)) return {};
  return parts_->vocabulary.BytesOf(id);
}

std::string StreamingDecoder::Push(int64_t id) {
  pending_ += tokenizer_.BytesOf(id, special_);
  const std::string_view settled = internal::TrimPartialUtf8(pending_);
  std::string text = internal::ReplaceInvalidUtf8(settled);
  pending_.erase(0, settled.size());
  return text;
}

std::string StreamingDecoder::Finish() {
  return internal::ReplaceInvalidUtf8(std::exchange(pending_, ""));
}

}  // namespace weft
