// `--exact` on the command line.

#include <catch2/generators/catch_generators.hpp>

#include "train_runs.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

constexpr char kExperts[] = "--model tests/data/tiny_qwen3_moe --tokenizer tests/data/tiny_gpt2";

std::string Digest(const std::string& folder) {
  return StepLines(Checkpoint("inspect --json " + folder)).at(0).Get<std::string>("digest");
}

TEST_CASE(
    "an exact run prints and saves the same under mpirun and after a resume on another mesh") {
  const std::string data = GENERATE("text.txt", "documents.jsonl --pack", "documents.jsonl");
  const std::string files = "--data tests/data/training_text/" + data;
  const std::string job = fmt::format(
      "{} {} --exact --batch 6 --seq 21 --lr 1e-2 --dropout 0.1 --balance-loss 0.1 --shuffle",
      kExperts, files);
  const std::string alone = ScratchFolder(), placed = ScratchFolder();
  const Lines expected = Train("{} --steps 4 --save {}", job, alone);

  std::vector<std::string> words = Mpirun(6);
  for (std::string& word : TrainWords(
           fmt::format("{} --json --mesh fsdp=1,ep=2,cp=3 --steps 2 --save {}", job, placed))) {
    words.push_back(std::move(word));
  }
  Lines actual = StepLines(RunCommand(words));
  // The checkpoint says that the run is exact.
  for (const internal::Json& line :
       Train("--resume {0} {1} --mesh pp=2,dp=3,tp=2 --schedule zbv --steps 4 --save {0}", placed,
             files)) {
    actual.push_back(line);
  }
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    for (const char* key : {"loss", "grad_norm"})
      CHECK(actual[i].Get<double>(key) - expected[i].Get<double>(key) == 0);
  }
  CHECK(Digest(placed) == Digest(alone));
}

TEST_CASE("an exact evaluation has the same loss on every mesh") {
  const auto loss = [](const char* mesh) {
    return Loss(StepLines(RunCommand(WeftWords(
                              fmt::format("eval {} --data tests/data/training_text/documents.jsonl "
                                          "--seq 20 --exact --json --mesh {}",
                                          kExperts, mesh))))
                    .at(0));
  };
  const double expected = loss("dp=1");
  for (const char* mesh : {"dp=3,tp=2", "pp=2,ep=2,cp=2"}) CHECK(loss(mesh) - expected == 0);
}

TEST_CASE("flags that cannot be exact are refused, and an idle one is noted") {
  const std::string job = fmt::format("{} {} --exact --steps 1", kGpt2, kRecorded);
  CheckSays(TryTrain("{} --dtype f64", job), 2, "--exact cannot multiply f64");
  CheckSays(TryTrain("{} --dtype bf16 --reduce-dtype bf16", job), 2, "--reduce-dtype bf16");
  CheckSays(TryTrain("{} --microbatches 2", job), 0, "--microbatches has no effect");
}

}  // namespace
}  // namespace weft::testing
