#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "weft/io/file.h"
#include "weft/tests/models/answers.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/run_command.h"

namespace weft {
namespace {

using internal::Json;
using Arguments = std::vector<std::string>;

constexpr const char* kGpt2 = "tests/data/tiny_gpt2";

testing::CommandResult Generate(const Arguments& arguments, Arguments line = {}) {
  line.insert(line.end(), {"tools/weft", "generate"});
  line.insert(line.end(), arguments.begin(), arguments.end());
  return testing::RunCommand(
      line, {"HF_HUB_OFFLINE=1", "HF_HUB_CACHE=" + testing::ScratchFolder().string()});
}

void CheckAnswers(const std::string& model, const std::string& mesh, const Arguments& launcher) {
  const Json answers = testing::ModelAnswers(model);
  const std::string logits = testing::ScratchFolder() / "logits.safetensors";
  const testing::CommandResult result =
      Generate({"--model", "tests/data/" + model, "--mesh", mesh, "--prompt",
                answers.Get<std::string>("prompt"), "--tokens", "12", "--logits", logits, "--json",
                "--dtype", "f32"},
               launcher);
  CAPTURE(model, mesh, result.out, result.err);
  REQUIRE(result.status == 0);
  const Json printed = Json::Parse(result.out, "stdout");
  for (const char* key : {"prompt_ids", "ids", "text"}) CHECK(printed[key] == answers[key]);
  CHECK(printed.Get<double>("decode_ms_per_token") > 0);
  testing::ExpectLogitsFile(logits, answers, 5e-5);
}

void CheckRefused(const Arguments& arguments, const std::string& cause) {
  const testing::CommandResult result = Generate(arguments);
  CAPTURE(arguments, result.err);
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  CHECK(result.err.find('\n') == result.err.size() - 1);
  CHECK_THAT(result.err, Catch::Matchers::ContainsSubstring(cause));
}

TEST_CASE("generate prints transformers' ids and text and saves its logits") {
  CheckAnswers("tiny_gpt2", "tp=2", {});
  CheckAnswers("tiny_gpt2", "pp=6", {});
  CheckAnswers("tiny_llama", "tp=2,fsdp=2,pp=2,dp=1", {});
}

TEST_CASE("the default dtype is f32 on a CPU and the config's on a GPU", "[devices]") {
  const DeviceKind device = testing::EachDevice();
  const auto logits = [&](Arguments flags) {
    const std::string path = testing::ScratchFolder() / "logits.safetensors";
    flags.insert(flags.end(), {"--model", "tests/data/tiny_llama", "--prompt", "The", "--tokens",
                               "1", "--device", fmt::to_string(device), "--logits", path});
    REQUIRE(Generate(flags).status == 0);
    return internal::ReadFile(path, 1 << 20);
  };
  const std::string chosen = logits({});
  CHECK((chosen == logits({"--dtype", "f32"})) == (device == DeviceKind::kCpu));
  CHECK((chosen == logits({"--dtype", "bf16"})) == (device == DeviceKind::kCuda));
}

TEST_CASE("under mpirun one process prints") {
  CheckAnswers("tiny_llama", "pp=2,tp=2", testing::Mpirun(4));
}

TEST_CASE("people get the prompt and its continuation, without the end token") {
  const Json answers = testing::ModelAnswers("tiny_gpt2");
  const std::string prompt = answers.Get<std::string>("prompt");
  const std::string folder = testing::CopyOfModel("tiny_gpt2");
  internal::WriteFile(folder + "/generation_config.json",
                      fmt::format(R"({{"eos_token_id": [5, {}]}})", answers["ids"][4]));
  CHECK(Generate({"--model", folder, "--prompt", prompt}).out == prompt + "< is<<\n");
  CHECK(Generate({"--model", folder, "--prompt", prompt, "--tokens", "12", "--ignore-eos"}).out ==
        prompt + answers.Get<std::string>("text") + "\n");
}

TEST_CASE("generation_config.json replaces the config's end tokens even if it names none") {
  const std::string folder = testing::CopyOfModel("tiny_gpt2");
  const Json answers = testing::ModelAnswers("tiny_gpt2");
  internal::WriteFile(
      folder + "/config.json",
      Json::Load(folder + "/config.json").Set("eos_token_id", answers["ids"][0]).Dump());
  const auto count = [&] {
    const Arguments arguments = {"--model",  folder, "--prompt", answers["prompt"].AsString(),
                                 "--tokens", "3",    "--json"};
    return Json::Parse(Generate(arguments).out, "stdout")["ids"].size();
  };
  CHECK(count() == 1);
  internal::WriteFile(folder + "/generation_config.json", "{}");
  CHECK(count() == 3);
}

TEST_CASE("a generation setting that would choose other tokens is named") {
  const std::string folder = testing::CopyOfModel("tiny_gpt2");
  const auto with = [&](const char* settings, const Arguments& extra = {}) {
    internal::WriteFile(folder + "/generation_config.json", settings);
    Arguments arguments = {"--model", folder, "--prompt", "The"};
    arguments.insert(arguments.end(), extra.begin(), extra.end());
    return arguments;
  };
  CheckRefused(with(R"({"repetition_penalty": 0})"), "repetition_penalty");
  const std::string plain = Generate(with("{}")).out;
  const std::string penalized = Generate(with("{}", {"--repetition-penalty", "3"})).out;
  CHECK(penalized != plain);
  CHECK(Generate(with(R"({"repetition_penalty": 3})")).out == penalized);
  CHECK(Generate(with(R"({"repetition_penalty": 3})", {"--repetition-penalty", "1"})).out == plain);
  CheckRefused(with(R"({"suppress_tokens": [3]})"), "suppress_tokens");
  CheckRefused(with(R"({"min_p": 0.1})", {"--temperature", "1"}), "min_p");
  CHECK(Generate(with(R"({"num_beams": 4})", {"--ignore-generation-config"})).status == 0);
  CHECK(Generate(with(R"({"repetition_penalty": 1.0, "min_p": 0.1})")).status == 0);
  CHECK_THAT(Generate(with(R"({"do_sample": true, "top_p": 0.9})")).err,
             Catch::Matchers::ContainsSubstring("do_sample true, top_p 0.9"));
}

TEST_CASE("a stored head with values of its own is used, though the config ties it") {
  const Json answers = testing::ModelAnswers("variants")["own_head"];
  const std::string logits = testing::ScratchFolder() / "logits.safetensors";
  const testing::CommandResult result =
      Generate({"--model", testing::VariantFolder("own_head"), "--mesh", "pp=2,tp=2", "--prompt",
                answers["prompt"].AsString(), "--logits", logits});
  REQUIRE(result.status == 0);
  CHECK_THAT(result.err, Catch::Matchers::ContainsSubstring("lm_head.weight"));
  testing::ExpectLogitsFile(logits, answers, 5e-5);
}

TEST_CASE("the prompt is tokenized with the model's settings, and a second BOS is warned of") {
  const std::string folder = testing::CopyOfModel("tiny_gpt2");
  Json tokenizer = Json::Load(folder + "/tokenizer.json");
  tokenizer.Set("post_processor", Json::Parse(R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<|endoftext|>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<|endoftext|>": {"ids": [330]}}})",
                                              "template"));
  internal::WriteFile(folder + "/tokenizer.json", tokenizer.Dump());
  internal::WriteFile(folder + "/tokenizer_config.json", R"({"add_prefix_space": true})");
  const testing::CommandResult result =
      Generate({"--model", folder, "--prompt", "<|endoftext|>the", "--json"});
  const std::vector<int> expected = {330, 330, tokenizer["model"]["vocab"].Get<int>("Ġthe")};
  CHECK(Json::Parse(result.out, "stdout")["prompt_ids"] == expected);
  CHECK_THAT(result.err, Catch::Matchers::ContainsSubstring("two beginning-of-text"));
}

TEST_CASE("top-p alone samples at temperature 1") {
  const auto text = [](const Arguments& extra) {
    Arguments arguments = {"--model", kGpt2, "--prompt", "The", "--top-p", "0.95"};
    arguments.insert(arguments.end(), extra.begin(), extra.end());
    return Generate(arguments).out;
  };
  CHECK(text({}) == text({"--temperature", "1", "--mesh", "tp=2"}));
  CHECK(text({}) != text({"--temperature", "0"}));
}

TEST_CASE("bad flags get one message") {
  const auto refused = [](const std::string& flag, const std::string& value, const char* cause) {
    CheckRefused({"--model", kGpt2, "--prompt", "The", flag, value}, cause);
  };
  refused("--mesh", "tp=0", "tp");
  refused("--mesh", "tp=2,tp=2", "tp");
  refused("--mesh", "foo=2", "\"foo\"");
  refused("--mesh", "pp=7", "6 layers");
  refused("--mesh", "tp=5000", "5000 ranks");
  refused("--tokens", "-1", "negative");
  refused("--tokens", "100", "context length of 64");
  refused("--temperature", "nan", "temperature");
  refused("--top-p", "0", "top-p");
  refused("--dtype", "i32", "--dtype");
  refused("--device", "tpu", "tpu");
  refused("--timeout", "0", "--timeout");
  refused("--logits", testing::ScratchFolder() / "absent/logits", "absent");
  CheckRefused({"--model", kGpt2, "--prompt", ""}, "empty");
  CheckRefused({"--model", kGpt2, "--prompt", std::string(65, '~')}, "65 tokens");
  CheckRefused({"--model", kGpt2, "--prompt", "caf\xE9"}, "UTF-8");
}

TEST_CASE("a missing or damaged model gets one message") {
  CheckRefused({"--model", "./no/such/folder", "--prompt", "The"}, "no/such/folder");
  const std::string folder = testing::CopyOfModel("tiny_gpt2");
  const std::string path = folder + "/model.safetensors";
  const std::string whole = internal::ReadFile(path, 1 << 20);
  for (const std::string& bytes : {whole.substr(0, whole.size() - 1), whole.substr(0, 100),
                                   std::string(), std::string("<html>Not found</html>")}) {
    internal::WriteFile(path, bytes);
    CheckRefused({"--model", folder, "--mesh", "tp=2", "--prompt", "The"}, "model.safetensors");
  }
}

}  // namespace
}  // namespace weft
