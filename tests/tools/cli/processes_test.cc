#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>

#include "weft/io/file.h"
#include "weft/tests/tools/cli/shell.h"

namespace weft::testing {
namespace {

// Two processes that train, each with flags of its own.
std::string Train(const std::string& first, const std::string& second) {
  return fmt::format(R"(two "{0} {1}" "{0} {2}")", "$TRAIN --mesh dp=2 --steps 1", first, second);
}

const std::string kInputs = "--model m --data a.txt ";

TEST_CASE("processes whose flags differ are told which, and on which ranks") {
  const Shell shell;
  const std::string host = ThisHost();
  const CommandResult result =
      shell.Run(Train(kInputs + "--lr 0.5", kInputs + "--lr 0.25 --seed 3 --trace t"), 2,
                {"--lr differs", fmt::format("rank 0 on {}: 0.5\n", host),
                 fmt::format("rank 1 on {}: 0.25\n", host), "--seed differs", "--trace differs"});
  CHECK(result.out.empty());
  CHECK(result.err.find("--batch") == std::string::npos);
  shell.Run(R"(two "weft bench dispatch" "weft bench collectives")", 2,
            {"the command differs", "weft bench collectives"});
}

TEST_CASE("processes whose files differ are told which, also under one path") {
  const Shell shell;
  shell.Run("mkdir other && cp -r m other && sed s/e/a/ a.txt >other/a.txt");
  std::string weights = shell.Read("m/model.safetensors");
  weights[weights.size() / 2] ^= 1;
  internal::WriteFile(shell.Path("other/m/model.safetensors"), weights);
  shell.Run(fmt::format(R"(two "{0}" "--wdir $PWD/other {0}")",
                        "$TRAIN --mesh dp=2 --steps 1 " + kInputs),
            2, {"the text of --data differs", "the weights of --model differs"});
  shell.Run(R"(two "$GENERATE --mesh tp=2 --model m" "$GENERATE --mesh tp=2 --model other/m")", 2,
            {"the weights of --model differs"});
  shell.Run(R"(two "$GENERATE --mesh tp=2 --model m" "$GENERATE --mesh tp=2 --model ./m/")");
}

TEST_CASE("processes may spell the same job differently") {
  const Shell shell;
  shell.Run("cp -r m copy && cp a.txt b.txt && mkdir run && ln -s run mounted");
  shell.Run(Train(kInputs + "--save run --lr 1e-4",
                  "--model copy --data b.txt --save mounted --dtype float32 --timeout 500"));
  CHECK(shell.SavedStep("run") == 1);
}

TEST_CASE("processes that would save in different folders do not start") {
  const CommandResult result = Shell().Run(Train(kInputs + "--save one", kInputs + "--save other"),
                                           2, {"rank 1", "--save other", ThisHost()});
  CHECK(result.out.empty());
}

TEST_CASE("processes compare what the file of an op holds") {
  Shell().Run(R"(op='weft op exp --mesh x=2 --in 4:S0 --run'
                 $op --save f --seed 1 && $op --save g --seed 2 && two "$op --load f" "$op --load g")",
              2, {"--load differs"});
}

TEST_CASE("an error of one process names its rank and host, and ends the others") {
  const Shell shell;
  const std::string missing = "--model m --data gone.txt";
  shell.Run(Train(kInputs, missing), 2, {fmt::format("rank 1 on {}: ", ThisHost()), "gone.txt"});
  shell.Run(Train(missing, kInputs), 2, {fmt::format("rank 0 on {}: ", ThisHost()), "gone.txt"});
  shell.Run(Train(kInputs, kInputs + "--lr 0,1"), 2, {"rank 1 on", "--lr"});
  // Only the rank that writes finds this out, in the middle of the launch.
  shell.Run(R"(op='weft op exp --mesh x=1@1 --in 4:R --run --save gone/f'; two "$op" "$op")", 2,
            {"rank 1: ", "gone/f", "rank 1 runs on " + ThisHost()});
}

}  // namespace
}  // namespace weft::testing
