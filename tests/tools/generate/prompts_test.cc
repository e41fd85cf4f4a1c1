#include <absl/strings/str_split.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "weft/io/file.h"
#include "weft/io/safetensors.h"
#include "weft/tests/models/answers.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/run_command.h"

namespace weft {
namespace {

using Catch::Matchers::ContainsSubstring;
using internal::Json;
using Arguments = std::vector<std::string>;

constexpr const char* kLlama = "tests/data/tiny_llama";

std::string FileWith(const std::string& name, std::string_view contents) {
  const std::string path = testing::ScratchFolder() / name;
  internal::WriteFile(path, contents);
  return path;
}

testing::CommandResult Generate(Arguments arguments, const std::string& model = kLlama) {
  arguments.insert(arguments.begin(), {"tools/weft", "generate", "--model", model, "--dtype", "f32",
                                       "--tokens", "12"});
  return testing::RunCommand(arguments);
}

std::vector<Json> Lines(Arguments arguments, const std::string& model = kLlama) {
  arguments.emplace_back("--json");
  const testing::CommandResult result = Generate(arguments, model);
  CAPTURE(arguments, result.err);
  REQUIRE(result.status == 0);
  std::vector<Json> lines;
  for (const std::string_view line : absl::StrSplit(result.out, '\n', absl::SkipEmpty())) {
    lines.push_back(Json::Parse(std::string(line), "stdout"));
  }
  return lines;
}

void CheckRefused(const Arguments& arguments, const std::string& cause) {
  const testing::CommandResult result = Generate(arguments);
  CAPTURE(arguments);
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  CHECK_THAT(result.err, ContainsSubstring(cause));
}

TEST_CASE("each line of a file gets its answer, in order, however the file was saved") {
  const Json answers = testing::ModelAnswers("tiny_llama");
  const std::vector<std::string> prompts = {" a ", "The capital of France is", "\"b\"", "the"};
  const std::string text = "\xEF\xBB\xBF a \r\n\r\nThe capital of France is\r\n\"b\"\r\nthe";
  std::string objects;
  for (const std::string& prompt : prompts) {
    objects += Json::Object().Set("id", 7).Set("prompt", prompt).Dump();
    objects += prompt == prompts[0] ? "\n  \n" : "\n";
  }
  for (const std::string& file : {FileWith("a.txt", text), FileWith("a.JSONL", objects)}) {
    const std::vector<Json> lines =
        Lines({"--prompts", file, "--mesh", "dp=2,pp=2", "--batch", "2"});
    REQUIRE(lines.size() == 4);
    CHECK(lines[1]["ids"] == answers["ids"]);
    CHECK(lines[1].Get<int>("line") == 3);
    for (size_t i = 0; i < lines.size(); ++i) {
      const Json alone = Lines({"--prompt", prompts[i]}).at(0);
      for (const char* key : {"prompt_ids", "ids", "text", "ended"})
        CHECK(lines[i][key] == alone[key]);
      CHECK(lines[i].Get<double>("decode_ms_per_token") > 0);
      CHECK(lines[i].Has("tokens_per_second") == (i == 3));
    }
  }
}

TEST_CASE("the text for people is in the file's order, though a later prompt ends first") {
  const std::string folder = testing::CopyOfModel("tiny_llama");
  const Json second = testing::ModelAnswers("tiny_llama")["ids"][1];
  internal::WriteFile(folder + "/generation_config.json",
                      Json::Object().Set("eos_token_id", second).Dump());
  const std::vector<std::string> prompts = {"the", "The capital of France is", "a"};
  std::string file, expected;
  for (const std::string& prompt : prompts) {
    file += prompt + "\n";
    expected += (expected.empty() ? "" : "\n") + Generate({"--prompt", prompt}, folder).out;
  }
  const Arguments arguments = {"--prompts", FileWith("a.txt", file)};
  const std::vector<Json> lines = Lines(arguments, folder);
  CHECK(lines.at(0)["ids"].size() > lines.at(1)["ids"].size());
  CHECK(Generate(arguments, folder).out == expected);
}

TEST_CASE("messages are laid out in the chosen format") {
  const std::string file =
      FileWith("a.jsonl", R"({"messages": [{"role": "user", "content": "a"}]})");
  const std::string text = "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n";
  CHECK(Lines({"--prompts", file, "--chat-format", "chatml"}).at(0)["prompt_ids"] ==
        Lines({"--prompt", text}).at(0)["prompt_ids"]);
  CheckRefused({"--prompts", file}, "--chat-format");
}

TEST_CASE("a bad line is named by its number before any prompt is answered") {
  const auto refused = [](const char* name, const std::string& third, const char* cause) {
    const std::string file = FileWith(name, R"({"prompt": "a"})"
                                            "\n\n" +
                                                third + "\n");
    CheckRefused({"--prompts", file}, "line 3");
    CheckRefused({"--prompts", file}, cause);
  };
  refused("a.txt", std::string(120, '~'), "120 tokens");
  refused("a.txt", "caf\xE9", "UTF-8");
  refused("a.jsonl", R"({"prompt": "a")", "JSON");
  refused("a.jsonl", R"({"text": "a"})", R"("prompt" or "messages")");
  refused("a.jsonl", R"({"prompt": 5})", "prompt must be a string");
  refused("a.jsonl", R"({"prompt": ""})", "empty");
  refused("a.jsonl", R"({"messages": [{"role": "robot", "content": ""}]})", "robot");

  const std::string good = FileWith("a.txt", "a");
  CheckRefused({"--prompts", FileWith("a.txt", "\n\n")}, "no prompts");
  CheckRefused({"--prompts", FileWith("a.json", "[]")}, ".jsonl");
  CheckRefused({}, "--prompts");
  CheckRefused({"--prompts", good, "--prompt", "a"}, "either");
  CheckRefused({"--prompts", good, "--batch", "0"}, "--batch");
  CheckRefused({"--prompts", good, "--logits", good + ".logits"}, "--logits");
  CheckRefused({"--prompts", good, "--trace", good}, "--prompts");
}

TEST_CASE("every family trains, merges to its own files, and generates from them") {
  for (const std::string name : {"tiny_mistral", "tiny_qwen2", "tiny_qwen3", "tiny_gemma3"}) {
    CAPTURE(name);
    const std::string model = "tests/data/" + name, saved = testing::ScratchFolder(),
                      merged = testing::ScratchFolder();
    const std::string data = FileWith("a.txt", std::string(200, '~'));
    // A rate of 0 leaves the weights as they were.
    REQUIRE(testing::RunCommand({"tools/weft", "train",  "--model", model,    "--tokenizer",
                                 kLlama,       "--data", data,      "--mesh", "pp=2,fsdp=2,tp=2",
                                 "--batch",    "4",      "--seq",   "8",      "--steps",
                                 "1",          "--lr",   "0",       "--save", saved})
                .status == 0);
    REQUIRE(testing::RunCommand({"tools/weft", "checkpoint", "merge", saved, merged}).status == 0);
    const internal::SafetensorsFile before(model + "/model.safetensors"),
        after(merged + "/model.safetensors");
    CHECK(after.entries().size() == before.entries().size());
    for (const internal::SafetensorsEntry& entry : before.entries()) {
      CHECK(after.Get(entry.name).shape == entry.shape);
      CHECK(after.Checksum(entry.name) == before.Checksum(entry.name));
    }
    const Json answers = testing::ModelAnswers(name);
    CHECK(Lines({"--prompt", answers["prompt"].AsString(), "--ignore-eos"}, merged).at(0)["ids"] ==
          answers["ids"]);
  }
}

}  // namespace
}  // namespace weft
