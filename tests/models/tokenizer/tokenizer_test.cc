#include "weft/models/tokenizer/tokenizer.h"

#include <catch2/catch_test_macros.hpp>

#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/utf8.h"
#include "weft/tests/models/hub/real_hub.h"
#include "weft/tests/models/tokenizer/answers.h"
#include "weft/tests/support/expect.h"
#include "weft/tests/support/files.h"

namespace weft {
namespace {

using internal::Json;
using testing::AnswerFile;
using testing::ExpectError;
using testing::ReadAnswers;
using Ids = std::vector<int64_t>;

const std::string kTiny = "tests/data/tiny_tokenizer/tokenizer.json";

constexpr const char* kForms[] = {"llama3_form",  "other_options", "qwen_form",     "llama2_form",
                                  "mistral_form", "gemma_form",    "stripping_form"};

std::string FormFile(const std::string& name) {
  return name == "tiny" ? kTiny : AnswerFile(name + ".tokenizer.json");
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

void CheckAnswer(const Tokenizer& tokenizer, const Json& answer) {
  const auto ids = answer.Get<Ids>("ids");
  if (answer.Has("text")) {
    INFO(answer["text"].Dump());
    CHECK(tokenizer.Encode(answer["text"].AsString()) == ids);
  } else {
    INFO(answer["ids"].Dump());
    CHECK(tokenizer.Decode(ids) == answer["decoded"].AsString());
    CHECK(DecodeOneByOne(tokenizer, ids) == answer["decoded"].AsString());
    CHECK(tokenizer.Decode(ids, Tokenizer::Special::kWithout) == answer["plain"].AsString());
  }
}

void CheckRecordedAnswers(const std::string& path, std::string_view name) {
  INFO(name);
  const Tokenizer tokenizer = Tokenizer::Load(path);
  const std::vector<Json> answers = ReadAnswers(name);
  for (const Json& answer : answers) CheckAnswer(tokenizer, answer);
  CHECK(answers.size() > 30);
}

// The file at `path` with the first `from` replaced.
Tokenizer Edited(const std::string& path, std::string_view from, std::string_view to) {
  std::string json = internal::ReadText(path, 1 << 20);
  REQUIRE(json.find(from) != std::string::npos);
  return Tokenizer::FromJson(json.replace(json.find(from), from.size(), to));
}

TEST_CASE("small tokenizers of each supported form agree with the reference") {
  CheckRecordedAnswers(kTiny, "tiny.jsonl");
  for (const std::string form : kForms) CheckRecordedAnswers(FormFile(form), form + ".jsonl");
}

TEST_CASE("random combinations of steps and options agree with the reference") {
  const std::vector<Json> runs = ReadAnswers("steps.jsonl");
  for (const Json& run : runs) {
    INFO(run["sections"].Dump());
    Json file = Json::Load(FormFile(run["tokenizer"].AsString()));
    Json model = file["model"];
    for (const auto& [name, section] : run["sections"].members()) file.Set(name, section);
    for (const auto& [key, value] : file["model"].members()) model.Set(key, value);
    const Tokenizer tokenizer = Tokenizer::FromJson(file.Set("model", model).Dump());
    for (const Json& answer : run["cases"].items()) CheckAnswer(tokenizer, answer);
  }
  CHECK(runs.size() >= 20);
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
  const std::vector<Json> runs = ReadAnswers("settings.jsonl");
  for (const Json& answers : runs) {
    const auto name = answers.Get<std::string>("tokenizer");
    INFO(name << " with " << answers["files"].Dump());
    const Tokenizer tokenizer = LoadBeside(FormFile(name), answers["files"]);
    for (const Json& answer : answers["cases"].items()) {
      const auto ids = answer.Get<Ids>("ids");
      CHECK(tokenizer.Encode(answer["text"].AsString()) == ids);
      CHECK(tokenizer.Decode(ids, Tokenizer::Special::kWithout) == answer["plain"].AsString());
    }
  }
  CHECK(runs.size() > 30);
}

TEST_CASE("a tokenizer setting that is not implemented, or is ambiguous, is refused by key") {
  const auto refused = [](const std::string& path, const char* config, std::string_view key) {
    const Json files = Json::Object().Set("tokenizer_config.json", Json::Parse(config, "config"));
    ExpectError([&] { LoadBeside(path, files); }, {"tokenizer_config.json", key});
  };
  refused(kTiny, R"({"tokenizer_class": "T5Tokenizer"})", "tokenizer_class");
  refused(FormFile("llama2_form"),
          R"({"tokenizer_class": "LlamaTokenizer", "add_prefix_space": false})",
          "add_prefix_space");
  refused(FormFile("qwen_form"),
          R"({"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": true})", "add_prefix_space");
  refused(kTiny, R"({"auto_map": {"AutoTokenizer": ["a.B", null]}})", "auto_map");
  refused(kTiny, R"({"fast_tokenizer_files": ["tokenizer.4.0.json"]})", "fast_tokenizer_files");
  refused(kTiny, R"({"mask_token": {"content": "<m>", "lstrip": 1}})", "mask_token.lstrip");
  refused(kTiny, R"({"added_tokens_decoder": {"x": {"content": "<m>"}}})", "added_tokens_decoder");
  refused(kTiny, R"({"split_special_tokens": "yes"})", "split_special_tokens");
  refused(AnswerFile("llama3_form.tokenizer.json"),
          R"({"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true})", "add_prefix_space");
}

TEST_CASE("a continuation is decoded piece by piece") {
  const std::string path = FormFile("llama2_form");
  const Tokenizer tokenizer = Tokenizer::Load(path);
  const std::vector<int64_t> prompt = tokenizer.Encode("The capital of France is");
  const Ids generated = tokenizer.Encode("Paris", Tokenizer::Special::kWithout);
  StreamingDecoder decoder(tokenizer);
  decoder.StartAfter(prompt);  // This keeps the space before the first new word.
  std::string text;
  for (const int64_t id : generated) text += decoder.Push(id);
  text += decoder.Finish();
  CHECK(text == " Paris");
}

TEST_CASE("Llama 2's spaces are those of its tokenizer.json, whatever its class") {
  const Json config = Json::Object().Set("tokenizer_class", "LlamaTokenizer").Set("legacy", false);
  const std::string path = FormFile("llama2_form"), text = " the<s>end";
  CHECK(LoadBeside(path, Json::Object().Set("tokenizer_config.json", config)).Encode(text) ==
        Tokenizer::Load(path).Encode(text));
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

TEST_CASE("a continuation keeps the space after its prompt, and repeats none of the prompt") {
  for (const char* form : {"llama2_form", "mistral_form", "gemma_form", "qwen_form"}) {
    INFO(form);
    const Tokenizer tokenizer = Tokenizer::Load(FormFile(form));
    StreamingDecoder decoder(tokenizer, Tokenizer::Special::kWithout);
    // The text of the ids of `whole`, after those of `prompt` and `more` others.
    const auto rest = [&](std::string_view prompt, std::string_view whole, size_t more = 0) {
      const Ids ids = tokenizer.Encode(whole);
      const size_t count = tokenizer.Encode(prompt).size() + more;
      decoder.StartAfter(std::span(ids).first(count));
      std::string text;
      for (const int64_t id : std::span(ids).subspan(count)) text += decoder.Push(id);
      return text + decoder.Finish();
    };
    CHECK(rest("The capital of", "The capital of France") == " France");
    CHECK(rest("in😀", "in😀😁 the") == "😁 the");
    CHECK(rest("in😀", "in😀😁", 2) == "😁");
    CHECK(rest("", "The end") == "The end");
  }
}

TEST_CASE("a copy of a streaming decoder goes on by itself") {
  const Tokenizer tokenizer = Tokenizer::Load(FormFile("llama2_form"));
  StreamingDecoder decoder(tokenizer);
  CHECK(decoder.Push(tokenizer.IdOf("▁the").value()) == "the");
  CHECK(decoder.Push(tokenizer.IdOf("<0x0A>").value()).empty());
  StreamingDecoder copy = decoder;
  CHECK(decoder.Finish() == "\n");
  CHECK(copy.Push(tokenizer.IdOf("▁the").value()) == "\n the");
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

TEST_CASE("megabytes are normalized, stripped and merged as one word") {
  const auto repeated = [](std::string_view unit, int count) {
    std::string text;
    for (int i = 0; i < count; ++i) text += unit;
    return text;
  };
  const auto round_trip = [](const char* form, const std::string& text) {
    const Tokenizer tokenizer = Tokenizer::Load(FormFile(form));
    return tokenizer.Decode(tokenizer.Encode(text, Tokenizer::Special::kWithout));
  };
  constexpr int kCount = 300'000;
  for (const char* form : {"llama2_form", "mistral_form", "gemma_form"}) {
    for (const std::string_view unit : {"the mill ", " ", "😀"}) {
      const std::string text = "x" + repeated(unit, kCount);
      CHECK((round_trip(form, text) == text));
    }
  }
  // A dot below sorts before an acute accent, and "q" combines with neither.
  CHECK((round_trip("qwen_form", "q" + repeated("\u0301\u0323", kCount)) ==
         "q" + repeated("\u0323", kCount) + repeated("\u0301", kCount)));
  const Tokenizer stripping = Tokenizer::Load(FormFile("stripping_form"));
  const std::string spaces = repeated(" ", kCount);
  CHECK(stripping.Encode(spaces + "<both>" + spaces, Tokenizer::Special::kWithout) ==
        Ids{stripping.IdOf("<both>").value()});
  CHECK((stripping.Encode(repeated("\n\n ", kCount), Tokenizer::Special::kWithout) ==
         Ids(kCount, stripping.IdOf("\n\n").value())));
}

TEST_CASE("text that is not UTF-8 is refused with its offset") {
  ExpectError([] { Tokenizer::Load(kTiny).Encode("caf\xE9"); }, {"not UTF-8", "offset 3"});
}

TEST_CASE("an unsupported or inconsistent tokenizer file is refused by key") {
  const auto refused = [](std::string_view from, std::string_view to, std::string_view why) {
    ExpectError([&] { Edited(kTiny, from, to); }, {"tokenizer.json", why});
  };
  refused(R"("BPE")", R"("WordPiece")", R"(model.type is "WordPiece")");
  refused(R"("normalizer":null)", R"("normalizer":{"type":"Nmt"})", R"(normalizer.type is "Nmt")");
  refused(R"("dropout":null)", R"("dropout":0.1)", "model.dropout");
  refused(R"("ByteLevel")", R"("Whitespace")", R"(pre_tokenizer.type is "Whitespace")");
  refused(R"("post_processor":null)", R"("post_processor":{"type":"BertProcessing"})", "Bert");
  refused(R"("Ġ":)", R"("G\u0307":)", "Unicode normalisation");
  refused(R"("Ġ":)", R"("\u00c4\u00a0":)", "wrong encoding");
  refused(R"("id":330)", R"("id":5)", "already the id of");
  refused(R"("id":330)", R"("id":2000000000)", "must be at most");
  refused(R"("merges":[)", R"("merges":["q q",)", R"(merges[0] needs "qq")");
  refused(R"("merges":[)", R"("merges":["q",)", "pair of tokens");
}

TEST_CASE("steps that weft cannot follow are refused by key") {
  const auto refused = [](std::string_view from, const std::string& to, std::string_view why) {
    ExpectError([&] { Edited(FormFile("mistral_form"), from, to); }, {"tokenizer.json", why});
  };
  refused(R"("first")", R"("last")", "pre_tokenizer.prepend_scheme");
  refused(R"("replacement":"▁")", R"("replacement":"__")", "must be one character");
  refused(R"("decoders":[)", R"("decoders":[{"type":"Fuse"},)", "only Strip may follow");
  refused(R"({"String":"▁"})", R"({"String":""})", "empty string");
  refused(R"("content":" ")", fmt::format(R"("content":"{:999}")", ""), "times as long");
  ExpectError(
      [] {
        Edited(FormFile("stripping_form"), R"("unk_token":"<unk>")", R"("unk_token":"<?>")")
            .Encode("\a");
      },
      {"unk_token", "<?>"});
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
