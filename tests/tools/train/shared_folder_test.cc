// What a run, and the commands that read its checkpoints, do beside other users of the folder.

#include <catch2/catch_test_macros.hpp>
#include <filesystem>

#include "tests/tools/train/train_runs.h"
#include "weft/io/file.h"
#include "weft/tests/support/files.h"

namespace weft::testing {
namespace {

// Trains without end. After the first step it runs `script`, in which $pid is the run, and then
// interrupts the run. The output is the script's alone.
CommandResult BesideRun(const std::string& flags, const std::string& script) {
  const std::string whole = R"(
    coproc "$@"
    pid=$COPROC_PID; exec 3<&"${COPROC[0]}"
    read -r line <&3; cat <&3 >/dev/null &
    )" + script + R"(
    kill -s INT "$pid"; wait "$pid")";
  std::vector<std::string> words = {"/bin/bash", "-c", whole, "bash"};
  for (std::string& word :
       TrainWords(fmt::format("{} {} --mesh tp=2 --steps 1000000 {}", kGpt2, kRecorded, flags))) {
    words.push_back(std::move(word));
  }
  return RunCommand(words);
}

TEST_CASE("a second run with the same folder is refused, naming the first") {
  const std::string folder = ScratchFolder();
  const CommandResult result =
      BesideRun("--save " + folder,
                R"("$@" 2>&1 | sed "s/process $pid /the first /"; echo "exit $PIPESTATUS")");
  CHECK(result.status == 0);
  CHECK(result.out.starts_with("weft: "));
  CHECK(result.out.find("another run, the first on ") != std::string::npos);
  CHECK(result.out.ends_with("exit 2\n"));
  CHECK(SavedStep(folder) >= 1);
  Train("{} {} --steps 1 --save {}", kGpt2, kRecorded, folder);
}

TEST_CASE("a stray file that appears during a run costs no step, and is left alone") {
  const std::string folder = ScratchFolder();
  for (const char* name : {"x.safetensors", "config.json", "manifest.json"}) {
    const std::string run = fmt::format("{}/{}.run", folder, name), stray = run + "/" + name;
    const CommandResult result = BesideRun("--save " + run, "echo -n mine >" + stray);
    CheckSays(result, 0, run + "/rescued-1 ");
    CheckSays(result, 0, fmt::format("after step {},", SavedStep(run + "/rescued-1")));
    CHECK(Contents(stray) == "mine");
  }
}

TEST_CASE("a checkpoint that is being replaced is never called damaged") {
  const std::string folder = ScratchFolder(), out = ScratchFolder();
  const CommandResult result = BesideRun(
      "--save-every 1 --save " + folder,
      fmt::format(
          R"(for time in $(seq 15); do for words in "verify {0}" "inspect {0}" "merge {0} {1}"
          do $1 checkpoint $words 2>&1 >/dev/null | grep -v "a save replaced"; done; done)",
          folder, out));
  CHECK(result.status == 0);
  CHECK(result.out.empty());
}

TEST_CASE("a merge replaces an earlier merge's files only as that left them") {
  const std::string folder = ScratchFolder(), out = ScratchFolder();
  const std::string merge = fmt::format("merge {} {}", folder, out);
  Train("--model tests/data/tiny_llama {} --steps 0 --save {}", kRecorded, folder);
  REQUIRE(Checkpoint(merge).status == 0);
  Train("{} {} --steps 1 --save {}", kGpt2, kRecorded, folder);
  REQUIRE(Checkpoint(merge).status == 0);
  for (const char* name : {"config.json", "tokenizer.json", "model.safetensors"}) {
    const std::string path = fmt::format("{}/{}", out, name);
    const std::string merged = Contents(path);
    std::string edited = merged;
    edited.back() ^= 1;
    internal::WriteFile(path, edited);
    CheckSays(Checkpoint(merge), 2, path + " exists");
    CHECK(Contents(path) == edited);
    CHECK(Checkpoint(merge + " --overwrite").status == 0);
    CHECK(Contents(path) == merged);
  }
}

}  // namespace
}  // namespace weft::testing
