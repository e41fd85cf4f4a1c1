#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "weft/io/file.h"
#include "weft/io/safetensors.h"
#include "weft/tests/tools/cli/shell.h"

namespace weft::testing {
namespace {

using internal::Json;

// Trains without end, and runs `then` once a step has been printed. $pid is the run.
std::string AfterFirstStep(const std::string& prefix, const std::string& then) {
  return fmt::format(R"(
    mkfifo lines
    {} $TRAIN --model m --data a.txt --mesh dp=2 --steps 1000000 --save run >lines 2>&1 &
    pid=$!; exec 3<lines; read -r line <&3
    {}
    wait $pid)",
                     prefix, then);
}

TEST_CASE("a hang-up and a scheduler's warnings save the run") {
  for (const std::string signal : {"HUP", "USR1", "USR2", "XCPU"}) {
    const Shell shell;
    const CommandResult result =
        shell.Run(AfterFirstStep("env --default-signal", "kill -s " + signal + " $pid; cat <&3"));
    const std::string note = fmt::format("after step {}, which is saved", shell.SavedStep("run"));
    CHECK(result.out.find(note) != std::string::npos);
  }
}

TEST_CASE("a hang-up saves the run though both its streams are gone") {
  const Shell shell;
  shell.Run(AfterFirstStep("env --default-signal", "kill -s HUP $pid; exec 3<&-"));
  CHECK(shell.SavedStep("run") >= 1);
}

TEST_CASE("under nohup a hang-up stays ignored") {
  const Shell shell;
  shell.Run(AfterFirstStep("</dev/null nohup",
                           "kill -s HUP $pid; head -n 100 <&3; kill -s TERM $pid; cat <&3"));
  CHECK(shell.SavedStep("run") > 100);
}

TEST_CASE("training goes on while its reader is paused, and no line is lost") {
  const Shell shell;
  // The pipe is full from the start, and the reader looks at it only after the save.
  const CommandResult result = shell.Run(R"(
    { head -c 65536 /dev/zero
      weft train --model m --data a.txt --batch 2 --seq 4 --mesh tp=2 --steps 20 --save run 2>&1
    } | { timeout 100 sh -c 'until [ -e run/manifest.json ]; do sleep 0.05; done' && tr -d '\0'; })");
  size_t position = 0;
  for (int step = 1; step <= 20; ++step) {
    position = result.out.find(fmt::format("step {:2}/20", step), position);
    REQUIRE(position != std::string::npos);
  }
  CHECK(result.out.find("weft: running 2 ranks") != std::string::npos);
}

TEST_CASE("a full or closed standard error changes nothing") {
  const Shell shell;
  for (const std::string redirect : {"2>/dev/full", "2>&-"}) {
    const CommandResult result = shell.Run(
        "weft train --model m --data a.txt --batch 2 --seq 4 --steps 3 --trace t.json " + redirect);
    CHECK(std::ranges::count(result.out, '\n') == 3);
    CHECK(Json::Load(shell.Path("t.json")).Has("traceEvents"));
    shell.Run("weft layout --mesh x=0 --shape 4 --placements R " + redirect, 2);
  }
}

TEST_CASE("a full or closed standard output fails the command, and its files are sound") {
  const Shell shell;
  for (const std::string redirect : {" >/dev/full", " >&-"}) {
    for (const char* command : {"--help", "op --list --json", "checkpoint --help",
                                "layout --mesh x=512 --shape 512 --placements S0 --json"}) {
      shell.Run(std::string("weft ") + command + redirect, 1, {"standard output"});
    }
    for (const char* command : {"$TRAIN --model m --data a.txt --steps 3", "weft plan --model m",
                                "weft op exp --mesh x=2 --in 4:S0 --run"}) {
      shell.Run(fmt::format("rm -f t.json; {} --trace t.json {}", command, redirect), 1,
                {"standard output"});
      CHECK(Json::Load(shell.Path("t.json")).Has("traceEvents"));
    }
  }
}

TEST_CASE("generation outlasts a paused reader and a full or closed stream") {
  const Shell shell;
  const std::string generate = "weft generate --model m --mesh tp=2 --prompt The --logits f";
  const std::string text = shell.Run(generate).out;
  const uint32_t logits = internal::SafetensorsFile(shell.Path("f")).Checksum();
  const std::string paused = fmt::format(
      "rm f; (head -c 65536 /dev/zero; {}) | "
      "(timeout 100 sh -c 'until [ -e f ]; do sleep 0.05; done' && tail -c +65537)",
      generate);
  CHECK(shell.Run(paused).out == text);
  CHECK(shell.Run(generate + " 2>/dev/full").out == text);
  for (const char* redirect : {" >/dev/full", " >&-"}) {
    shell.Run("rm f; " + generate + redirect, 1, {"standard output"});
    CHECK(internal::SafetensorsFile(shell.Path("f")).Checksum() == logits);
  }
}

TEST_CASE("a file that the library writes never takes a closed standard descriptor") {
  const Shell shell;
  const internal::Descriptor saved(dup(STDIN_FILENO));
  close(STDIN_FILENO);
  {
    const internal::AtomicFile file(shell.Path("file"));
    CHECK(fcntl(STDIN_FILENO, F_GETFD) < 0);
  }
  dup2(saved.get(), STDIN_FILENO);
}

TEST_CASE("a command that runs out of memory says so, with the limit") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  SKIP("a sanitizer does not start under a limit on address space");
#endif
  Shell().Run("ulimit -v 1048576; $TRAIN --model m --data /dev/zero --steps 1", 1,
              {"out of host memory: ulimit -v allows 1.00 GiB"});
}

TEST_CASE("a failed run writes the trace of every rank up to the failure") {
  const Shell shell;
  const std::string run = "$TRAIN --model m --data a.txt --mesh tp=2 --lr 1e30 --steps 5 --trace t";
  for (const std::string& script : {run, fmt::format(R"(rm t; two "{0}" "{0}")", run)}) {
    shell.Run(script, 1, {"not finite"});
    int kernels[2] = {};
    const Json trace = Json::Load(shell.Path("t"));
    for (const Json& event : trace["traceEvents"].items()) {
      if (event.Get<std::string>("cat", "") == "kernel") ++kernels[event.Get<int>("pid")];
    }
    CHECK(kernels[0] > 100);
    CHECK(kernels[1] > 100);
  }
}

}  // namespace
}  // namespace weft::testing
