#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>

#include "weft/tests/tools/cli/shell.h"

namespace weft::testing {
namespace {

using internal::Json;

TEST_CASE("every flag that takes a value refuses an empty one, and every number a comma") {
  const Shell shell;
  int flags = 0;
  for (const char* command : {"train", "generate", "plan", "op", "layout", "redistribute",
                              "schedule", "cluster measure", "bench dispatch"}) {
    const std::string help = shell.Run(fmt::format("weft {} --help", command)).out;
    const std::vector<std::string> words =
        absl::StrSplit(help, absl::ByAnyChar(" \n"), absl::SkipEmpty());
    for (size_t i = 1; i < words.size(); ++i) {
      const std::string& flag = words[i - 1];
      const bool number = words[i] == "INT" || words[i] == "FLOAT";
      if (!flag.starts_with("--") || (!number && words[i] != "TEXT")) continue;
      ++flags;
      shell.Run(fmt::format("weft {} {} ''", command, flag), 2, {flag + " needs a value"});
      if (number) shell.Run(fmt::format("weft {} {} 1,5", command, flag), 2, {flag, "\"1,5\""});
    }
  }
  CHECK(flags > 80);
}

TEST_CASE("a number in another notation, or too large, is refused with its flag") {
  const Shell shell;
  const std::pair<std::string, std::vector<std::string>> cases[] = {
      {"--lr", {"0,001", "1_0", "0x1p3", "1e999", "1e-999", "nan", "true", "1e", "3f", "+-1", " "}},
      {"--steps", {"1_000", "1 000", "0x10", "0b1", "1.5", "1e3", "10k", "9223372036854775808"}},
      {"--threads", {"4294967297", "true"}},
      {"--seed", {"-1", "18446744073709551616"}}};
  for (const auto& [flag, values] : cases) {
    for (const std::string& value : values) {
      shell.Run(fmt::format("weft train {} '{}'", flag, value), 2, {flag, value});
    }
  }
}

TEST_CASE("a flag does not take the next flag for its missing value") {
  const Shell shell;
  shell.Run("$TRAIN --model m --data a.txt --steps 1 --save --shuffle", 2, {"--save", "--shuffle"});
  shell.Run("$TRAIN --model m --data a.txt --steps 1 --save= run", 2, {"--save needs a value"});
}

TEST_CASE("plain numbers are read as they are written") {
  const Shell shell;
  for (const char* flag : {"--lr 0.002", "--lr=2e-3", "--lr +.002", "--lr ' 2E-3 '"}) {
    const CommandResult result = shell.Run(fmt::format(
        "$TRAIN --model m --data a.txt --steps 01 --clip inf --seed 18446744073709551615 {}",
        flag));
    CHECK(Json::Parse(result.out, flag).Get<double>("lr") == 0.002);
  }
}

TEST_CASE("a misread number inside a text form is refused with its flag") {
  const Shell shell;
  for (const char* cost : {"F=1,5", "1,5", "F=0x10", "F=", "F=1,,I=2", "F=1e999"}) {
    shell.Run(fmt::format("weft schedule 1f1b --ranks 2 --microbatches 2 --cost {}", cost), 2,
              {"--cost", cost});
  }
  const std::pair<const char*, const char*> settings[] = {
      {"sum", "dim="},       {"sum", "dim=0x1"},
      {"sum", "dim=0,,1"},   {"dropout", "p=0,5"},
      {"dropout", "p=true"}, {"full_like", "fill_value=y"},
      {"pad", "pad=1,000"},  {"full_like", "fill_value=0x10"},
      {"topk", "k=1_0"},     {"full_like", "fill_value=99999999999999999999"}};
  for (const auto& [op, setting] : settings) {
    shell.Run(fmt::format("weft op {} --mesh x=2 --in 4x4:R --set {}", op, setting), 2, {"--set"});
  }
  shell.Run("weft op sum --mesh x=2 --in 4x4:R --set 'dim=(1,)'");
  shell.Run("weft op sum --mesh x=2 --in 4x4.5:R", 2, {"--in", "4.5"});
  shell.Run("weft plan --model gpt2 --mesh tp=1,5", 2, {"--mesh", "tp=1,5"});
  shell.Run("weft layout --mesh x=2 --shape 1_000 --placements R", 2, {"--shape", "1_000"});
  shell.Run("weft layout --mesh x=2 --shape 1,024x8 --placements R", 2, {"--shape", "1,024"});
  shell.Run("weft layout --mesh x=1@4.. --shape 8 --placements R", 2, {"--mesh", "4.."});
  shell.Run("weft redistribute --mesh x=2 --shape 4 --from R --to S0x0", 2, {"--to", "S0x0"});
}

}  // namespace
}  // namespace weft::testing
