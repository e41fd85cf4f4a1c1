#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>

#include "weft/tests/tools/cli/shell.h"

namespace weft::testing {
namespace {

TEST_CASE("bash completes commands, flags and the words that a flag takes") {
  const Shell shell;
  const auto offers = [&](const std::string& words) {
    return shell
        .Run(fmt::format(R"(source <(weft completion bash); COMP_WORDS=(./weft {});
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _weft; echo -n "${{COMPREPLY[*]}}")",
                         words))
        .out;
  };
  CHECK(offers("t") == "tokenize train");
  CHECK(offers("--v") == "--version");
  CHECK(offers("checkpoint ''") == "inspect diff verify merge");
  CHECK(offers("checkpoint diff a b --j") == "--json");
  CHECK(offers("train --mesh dp=2 --exact --sch") == "--schedule");
  CHECK(offers("train --schedule inter") == "interleaved interleaved-zb");
  // With no offer, bash completes a path.
  CHECK(offers("train --data ''").empty());
  CHECK(offers("generate --schedule ''").empty());
}

TEST_CASE("completion names the shells that it knows") {
  const Shell shell;
  shell.Run(
      "weft completion fish | grep -q -- '-l exact' && weft completion zsh | grep -q bashcompinit");
  shell.Run("weft completion csh", 2, {"bash, zsh or fish", "csh"});
}

}  // namespace
}  // namespace weft::testing
