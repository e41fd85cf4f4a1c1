#include "weft/models/tokenizer/tokenizer.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <sstream>

#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/utf8.h"
#include "weft/tests/models/hub/real_hub.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft {
namespace {

using internal::Json;
using testing::ExpectError;
using Ids = std::vector<int64_t>;

const std::string kTiny = "tests/data/tiny_tokenizer/tokenizer.json";

std::string AnswerFile(std::string_view name) {
  const char* folder = std::getenv("WEFT_TOKENIZER_ANSWERS");
  return fmt::format("{}/{}", folder != nullptr ? folder : "tests/models/tokenizer/answers", name);
}

std::string DecodeOneByOne(const Tokenizer& tokenizer, const Ids& ids) {
  StreamingDecoder decoder(tokenizer);
  std::string text;
  for (const int64_t id : ids) {
    text += decoder.Push(id);
    REQUIRE(internal::FindInvalidUtf8(text) == std::string::npos);
  }
  return text + decoder.Finish();
}

void CheckRecordedAnswers(const std::string& path, std::string_view answers) {
  const Tokenizer tokenizer = Tokenizer::Load(path);
  std::istringstream lines(internal::ReadText(AnswerFile(answers), 1 << 30));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    const Json answer = Json::Parse(line, answers);
    const auto ids = answer.Get<Ids>("ids");
    INFO(answers << " line " << count + 1);
    if (answer.Has("text")) {
      CHECK(tokenizer.Encode(answer["text"].AsString()) == ids);
    } else {
      CHECK(tokenizer.Decode(ids) == answer["decoded"].AsString());
      CHECK(DecodeOneByOne(tokenizer, ids) == answer["decoded"].AsString());
      CHECK(tokenizer.Decode(ids, Tokenizer::Special::kWithout) == answer["plain"].AsString());
    }
  }
  CHECK(count > 30);
}

// The file at `path` with the first `from` replaced.
Tokenizer Edited(const std::string& path, std::string_view from, std::string_view to) {
  std::string json = internal::ReadText(path, 1 << 20);
  REQUIRE(json.find(from) != std::string::npos);
  return Tokenizer::FromJson(json.replace(json.find(from), from.size(), to));
}

TEST_CASE("small tokenizers of each supported form agree with the reference") {
  CheckRecordedAnswers(kTiny, "tiny.jsonl");
  CheckRecordedAnswers(AnswerFile("llama3_form.tokenizer.json"), "llama3_form.jsonl");
  CheckRecordedAnswers(AnswerFile("other_options.tokenizer.json"), "other_options.jsonl");
}

TEST_CASE("GPT-2's tokenizer agrees with the reference") {
  CheckRecordedAnswers(testing::HubFileOrSkip("openai-community/gpt2", "tokenizer.json"),
                       "gpt2.jsonl");
}

TEST_CASE("SmolLM2's tokenizer agrees with the reference") {
  CheckRecordedAnswers(
      testing::HubFileOrSkip("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"),
      "smollm2.jsonl");
}

// Loads a copy of the tokenizer.json at `path` from a folder that also has `files`.
Tokenizer LoadBeside(const std::string& path, const Json& files) {
  const std::filesystem::path folder = testing::ScratchFolder();
  internal::WriteFile(folder / "tokenizer.json", internal::ReadFile(path, 1 << 20));
  for (const auto& [name, json] : files.members()) internal::WriteFile(folder / name, json.Dump());
  return Tokenizer::Load(folder / "tokenizer.json");
}

TEST_CASE("the settings beside a tokenizer.json give the ids that transformers gives") {
  std::istringstream lines(internal::ReadText(AnswerFile("settings.jsonl"), 1 << 30));
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    const Json answers = Json::Parse(line, "settings.jsonl");
    const auto name = answers.Get<std::string>("tokenizer");
    INFO(name << " with " << answers["files"].Dump());
    const Tokenizer tokenizer =
        LoadBeside(name == "tiny" ? kTiny : AnswerFile(name + ".tokenizer.json"), answers["files"]);
    for (const Json& answer : answers["cases"].items()) {
      const auto ids = answer.Get<Ids>("ids");
      CHECK(tokenizer.Encode(answer["text"].AsString()) == ids);
      CHECK(tokenizer.Decode(ids, Tokenizer::Special::kWithout) == answer["plain"].AsString());
    }
  }
  CHECK(count > 15);
}

TEST_CASE("a tokenizer setting that is not implemented, or is ambiguous, is refused by key") {
  const auto refused = [](const std::string& path, const char* config, std::string_view key) {
    const Json files = Json::Object().Set("tokenizer_config.json", Json::Parse(config, "config"));
    ExpectError([&] { LoadBeside(path, files); }, {"tokenizer_config.json", key});
  };
  refused(kTiny, R"({"tokenizer_class": "LlamaTokenizerFast"})", "tokenizer_class");
  refused(kTiny, R"({"auto_map": {"AutoTokenizer": ["a.B", null]}})", "auto_map");
  refused(kTiny, R"({"fast_tokenizer_files": ["tokenizer.4.0.json"]})", "fast_tokenizer_files");
  refused(kTiny, R"({"mask_token": {"content": "<m>", "lstrip": true}})", "mask_token.lstrip");
  refused(kTiny, R"({"added_tokens_decoder": {"x": {"content": "<m>"}}})", "added_tokens_decoder");
  refused(kTiny, R"({"split_special_tokens": "yes"})", "split_special_tokens");
  refused(AnswerFile("llama3_form.tokenizer.json"),
          R"({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true})", "add_prefix_space");
}

TEST_CASE("the class GPT2Tokenizer keeps the steps of tokenizer.json") {
  const std::string path = AnswerFile("llama3_form.tokenizer.json");
  const Json config = Json::Object().Set("tokenizer_class", "GPT2Tokenizer");
  const std::string text = "In 2024 it's\n\n1024";
  CHECK(LoadBeside(path, Json::Object().Set("tokenizer_config.json", config)).Encode(text) ==
        Tokenizer::Load(path).Encode(text));
}

TEST_CASE("a text that spells out the first token gets it twice, and a warning") {
  const Tokenizer llama = Tokenizer::Load(AnswerFile("llama3_form.tokenizer.json"));
  const int64_t begin = llama.IdOf("<|begin|>").value();
  CHECK(llama.Encode("<|begin|>") == Ids{begin, begin});
  CHECK(llama.RepeatedBosWarning(Ids{begin, begin}, "it").value().find("<|begin|>") !=
        std::string::npos);
  CHECK(!llama.RepeatedBosWarning(llama.Encode("a<|begin|>"), "it"));
  CHECK(!llama.RepeatedBosWarning(llama.Encode(""), "it"));
  CHECK(!Tokenizer::Load(kTiny).RepeatedBosWarning(Ids{330, 330}, "it"));
}

TEST_CASE("the streaming decoder holds back the start of a character") {
  const Tokenizer tokenizer = Tokenizer::Load(kTiny);
  const Ids ids = tokenizer.Encode("😀");
  REQUIRE(ids.size() == 4);
  StreamingDecoder decoder(tokenizer);
  for (int i = 0; i < 3; ++i) CHECK(decoder.Push(ids[i]).empty());
  CHECK(decoder.Push(ids[3]) == "😀");
  CHECK(decoder.Push(ids[0]).empty());
  CHECK(decoder.Finish() == "�");
  CHECK(decoder.Finish().empty());
}

TEST_CASE("special tokens can be looked up and left out") {
  const Tokenizer tiny = Tokenizer::Load(kTiny);
  CHECK(tiny.vocabulary_size() == 331);
  CHECK(tiny.IdOf("<|endoftext|>") == 330);
  CHECK(!tiny.IdOf("<|begin|>"));
  const Tokenizer llama = Tokenizer::Load(AnswerFile("llama3_form.tokenizer.json"));
  CHECK(llama.Encode("") == Ids{*llama.IdOf("<|begin|>")});
  CHECK(llama.Encode("", Tokenizer::Special::kWithout).empty());
}

// With quadratic work anywhere, this would not finish.
TEST_CASE("a word or a run of spaces of megabytes is tokenized") {
  for (const std::string& path : {kTiny, AnswerFile("llama3_form.tokenizer.json")}) {
    const Tokenizer tokenizer = Tokenizer::Load(path);
    for (const std::string_view unit : {"therein", " ", " \n", "7", "<|"}) {
      std::string text;
      while (text.size() < 1'000'000) text += unit;
      text += "x";
      CHECK((tokenizer.Decode(tokenizer.Encode(text, Tokenizer::Special::kWithout)) == text));
    }
  }
}

TEST_CASE("text that is not UTF-8 is refused with its offset") {
  ExpectError([] { Tokenizer::Load(kTiny).Encode("caf\xE9"); }, {"not UTF-8", "offset 3"});
}

TEST_CASE("an unsupported or inconsistent tokenizer file is refused by key") {
  const auto refused = [](std::string_view from, std::string_view to, std::string_view why) {
    ExpectError([&] { Edited(kTiny, from, to); }, {"tokenizer.json", why});
  };
  refused(R"("BPE")", R"("WordPiece")", R"(model.type is "WordPiece")");
  refused(R"("normalizer":null)", R"("normalizer":{"type":"NFC"})", R"(normalizer.type is "NFC")");
  refused(R"("byte_fallback":false)", R"("byte_fallback":true)", "model.byte_fallback");
  refused(R"("dropout":null)", R"("dropout":0.1)", "model.dropout");
  refused(R"("lstrip":false)", R"("lstrip":true)", "added_tokens[0].lstrip");
  refused(R"("ByteLevel")", R"("Metaspace")", R"(pre_tokenizer.type is "Metaspace")");
  refused(R"("post_processor":null)", R"("post_processor":{"type":"BertProcessing"})", "Bert");
  refused(R"("Ġ":)", R"("G\u0307":)", "Unicode normalisation");
  refused(R"("Ġ":)", R"("\u00c4\u00a0":)", "wrong encoding");
  refused(R"("id":330)", R"("id":5)", "already the id of");
  refused(R"("id":330)", R"("id":2000000000)", "must be at most");
  refused(R"("merges":[)", R"("merges":["q q",)", R"(merges[0] needs "qq")");
  refused(R"("merges":[)", R"("merges":["q",)", "pair of tokens");
}

TEST_CASE("a pattern is refused if it could mean something else, or never finish") {
  const auto with_pattern = [](std::string_view regex) {
    return Edited(AnswerFile("other_options.tokenizer.json"), R"({"String":"."})",
                  Json::Object().Set("Regex", regex).Dump());
  };
  for (const char* regex : {R"(\h+)", "[a[b]]", "[a&&b]", "a{1,3}+", "(?m:.)", "a*", "(a"}) {
    ExpectError([&] { with_pattern(regex); }, {"pretokenizers[0].pattern.Regex"});
  }
  ExpectError([&] { with_pattern("(a|aa)+[bc]").Encode(std::string(80, 'a')); }, {"limit"});
}

}  // namespace
}  // namespace weft
