#include "weft/tests/tools/cli/shell.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/utsname.h>

#include <catch2/catch_test_macros.hpp>

#include "weft/io/file.h"
#include "weft/tests/support/files.h"

namespace weft::testing {

Shell::Shell() : folder_(ScratchFolder()) {
  Run("cp -rL $ROOT/tests/data/tiny_gpt2 m && cp -L $ROOT/tests/data/training_text/text.txt a.txt "
      "&& chmod -R u+w .");
}

std::string Shell::Read(const std::string& name) const {
  return internal::ReadFile(Path(name), 1 << 26);
}

CommandResult Shell::Run(const std::string& script, int status,
                         std::initializer_list<std::string_view> parts) const {
  const std::string prelude = fmt::format(
      R"(set -o pipefail; ROOT=$PWD; PATH=$ROOT/tools:$PATH; cd "$0"
         TRAIN='weft train --device cpu --threads 1 --batch 2 --seq 4 --json'
         GENERATE='weft generate --device cpu --threads 1 --prompt The'
         two() {{ {} $1 : -n 1 $2; }}
      )",
      fmt::join(Mpirun(1), " "));
  CommandResult result =
      RunCommand({"/bin/bash", "-c", prelude + script, folder_}, {"HF_HUB_OFFLINE=1"});
  CAPTURE(script, result.err);
  CHECK(result.status == status);
  for (const std::string_view part : parts) {
    CAPTURE(part);
    CHECK(result.err.find(part) != std::string::npos);
  }
  return result;
}

int Shell::SavedStep(const std::string& folder) const {
  const CommandResult result = Run(
      fmt::format("weft checkpoint verify {0} >&2 && weft checkpoint inspect --json {0}", folder));
  return internal::Json::Parse(result.out, "stdout").Get<int>("step");
}

std::string ThisHost() {
  utsname names = {};
  REQUIRE(uname(&names) == 0);
  return names.nodename;
}

}  // namespace weft::testing
