#include <absl/base/config.h>
#include <absl/strings/str_split.h>

#include <catch2/catch_test_macros.hpp>

#include "weft/tests/models/answers.h"
#include "weft/tests/models/hub/real_hub.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/run_command.h"

namespace weft {
namespace {

using internal::Json;

// A sanitizer's own memory counts as resident too.
#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

// Returns what the command printed.
Json CheckAnswers(const std::string& folder, const Json& answers, const std::string& mesh) {
  const std::string logits = testing::ScratchFolder() / "logits.safetensors";
  const testing::CommandResult result =
      testing::RunCommand({"tools/weft", "generate", "--model", folder, "--mesh", mesh, "--prompt",
                           answers.Get<std::string>("prompt"), "--tokens", "12", "--logits", logits,
                           "--json", "--dtype", "f32"});
  CAPTURE(mesh, result.out, result.err);
  REQUIRE(result.status == 0);
  Json printed = Json::Parse(result.out, "stdout");
  for (const char* key : {"prompt_ids", "ids", "text"}) CHECK(printed[key] == answers[key]);
  CHECK_NOTHROW(testing::ExpectLogitsFile(logits, answers, 2e-3));
  return printed;
}

void CheckModel(const std::string& hub_name, const std::string& name) {
  const std::string folder = testing::HubModelOrSkip(hub_name);
  const Json answers = testing::ModelAnswers(name);
  for (const char* mesh : {"tp=1", "tp=2", "tp=3", "tp=5", "tp=16"}) {
    CheckAnswers(folder, answers, mesh);
  }
  const Json printed = CheckAnswers(folder, answers, "tp=4");
  if (!kSanitized && printed.Get<std::string>("device") == "cpu") {
    CHECK(printed.Get<double>("peak_resident_bytes") < 1.3 * 4 * answers.Get<double>("parameters"));
  }
}

TEST_CASE("distilgpt2 matches transformers and is held once") {
  CheckModel("distilbert/distilgpt2", "distilgpt2");
}

TEST_CASE("GPT-2 matches transformers and is held once") {
  CheckModel("openai-community/gpt2", "gpt2");
}

TEST_CASE("SmolLM2 matches transformers and is held once") {
  CheckModel("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2");
}

TEST_CASE("SmolLM2 gives each prompt of a file the tokens that transformers gives it alone") {
  const std::string folder = testing::HubModelOrSkip("HuggingFaceTB/SmolLM2-135M-Instruct");
  const testing::CommandResult result =
      testing::RunCommand({"tools/weft", "generate", "--model", folder, "--mesh", "dp=2,tp=2",
                           "--prompts", "tests/data/prompts/prompts.txt", "--batch", "16",
                           "--tokens", "12", "--ignore-eos", "--json", "--dtype", "f32"});
  CAPTURE(result.err);
  REQUIRE(result.status == 0);
  const std::vector<std::string> lines = absl::StrSplit(result.out, '\n', absl::SkipEmpty());
  const Json answers = testing::ModelAnswers("smollm2_batch");
  REQUIRE(lines.size() == answers["ids"].size());
  for (size_t i = 0; i < lines.size(); ++i) {
    const Json printed = Json::Parse(lines[i], "stdout");
    for (const char* key : {"prompt_ids", "ids"}) CHECK(printed[key] == answers[key][i]);
  }
}

}  // namespace
}  // namespace weft
