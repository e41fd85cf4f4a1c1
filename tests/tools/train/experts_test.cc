// Models with experts through the CLI: training, resuming and merging.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/tools/train/train_runs.h"
#include "weft/io/safetensors.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

using internal::Json;

std::string RecordedRun(const std::string& model) {
  const Json answers = Json::Load("tests/models/training/answers/" + model + ".json");
  return fmt::format("--model tests/data/{} --tokenizer tests/data/tiny_gpt2 {} --balance-loss {}",
                     model, kRecorded, answers.Get<double>("balance_loss"));
}

void CheckRouting(const Lines& lines, const std::string& model) {
  CheckAgainstPyTorch(lines, model, 1e-4);
  const Json answers = Json::Load("tests/models/training/answers/" + model + ".json");
  for (const Json& line : lines) {
    const double expected = answers["expert_imbalances"][line.Get<int64_t>("step") - 1].AsDouble();
    CHECK(std::abs(line.Get<double>("expert_imbalance") - expected) < 1e-12);
  }
}

TEST_CASE("experts on five axes give PyTorch's steps, and resume on one rank") {
  const std::string model = GENERATE("tiny_qwen3_moe", "tiny_mixtral"), folder = ScratchFolder();
  const Lines lines = Train(
      "{} --mesh pp=2,fsdp=2,ep=2,cp=2,tp=2 --schedule zbv --microbatches 2 --steps 4 --save {}",
      RecordedRun(model), folder);
  CHECK(lines.size() == 4);
  CheckRouting(lines, model);
  CheckRouting(Train("--steps 10 --resume {}", folder), model);
}

TEST_CASE("experts and split positions train under mpirun") {
  std::vector<std::string> words = Mpirun(6);
  for (std::string& word : TrainWords(
           RecordedRun("tiny_qwen3_moe") +
           " --json --mesh fsdp=1,ep=2,cp=3 --shard gradients --selective-recompute --steps 3")) {
    words.push_back(std::move(word));
  }
  const Lines lines = StepLines(RunCommand(words));
  CHECK(lines.size() == 3);
  CheckRouting(lines, "tiny_qwen3_moe");
}

TEST_CASE("a merge gives each expert's tensors back under transformers' names") {
  const std::string model = GENERATE("tiny_qwen3_moe", "tiny_mixtral");
  const std::string saved = ScratchFolder(), merged = ScratchFolder();
  Train("{} --mesh fsdp=2,ep=2,tp=3 --steps 0 --save {}", RecordedRun(model), saved);
  REQUIRE(Checkpoint(fmt::format("merge {} {}", saved, merged)).status == 0);
  const internal::SafetensorsFile before("tests/data/" + model + "/model.safetensors");
  const internal::SafetensorsFile after(merged + "/model.safetensors");
  CHECK(after.entries().size() == before.entries().size());
  for (const internal::SafetensorsEntry& entry : after.entries()) {
    CAPTURE(entry.name);
    CHECK(after.Checksum(entry.name) == before.Checksum(entry.name));
  }
}

TEST_CASE("the flags for sharding and experts are checked, and noted if they have no effect") {
  const auto run = [](const char* flags) {
    return TryTrain("{} {} --steps 1 {}", kGpt2, kRecorded, flags);
  };
  CheckSays(run("--shard all"), 2, "optimizer, gradients, parameters");
  CheckSays(run("--balance-loss -1"), 2, "--balance-loss must be 0 or more, not -1");
  CheckSays(run("--mesh dp=2 --shard Optimizer"), 0, "--shard has no effect");
  CheckSays(run("--balance-loss 0.01"), 0, "the model has no experts");
}

}  // namespace
}  // namespace weft::testing
