#include "weft/tests/support/files.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <fstream>

namespace weft::testing {

std::filesystem::path ScratchFolder() {
  const char* root = std::getenv("TEST_TMPDIR");
  std::string path =
      (root != nullptr ? root : std::filesystem::temp_directory_path()) / "weftXXXXXX";
  REQUIRE(mkdtemp(path.data()) != nullptr);
  return path;
}

std::vector<std::string> CaseLines(std::string_view name) {
  const char* const more = std::getenv("WEFT_CASES");
  std::vector<std::string> lines;
  for (const char* folder : {"tests/data/pytorch_cases", more}) {
    if (folder == nullptr) continue;
    std::ifstream file(std::filesystem::path(folder) / name);
    for (std::string line; std::getline(file, line);) {
      if (!line.empty()) lines.push_back(line);
    }
  }
  if (lines.empty()) SKIP("WEFT_CASES names no folder that holds " << name);
  return lines;
}

void SkipUnlessRequired(const char* required_by, std::string_view why) {
  if (std::getenv(required_by) != nullptr) FAIL(why << ", and " << required_by << " is set");
  SKIP(why);
}

}  // namespace weft::testing
