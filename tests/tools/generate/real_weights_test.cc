#include <absl/base/config.h>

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

}  // namespace
}  // namespace weft
