#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace weft::testing {

// A new empty folder that Bazel removes after the test.
std::filesystem::path ScratchFolder();

// The lines of a file of answers in tests/data/pytorch_cases, and then those of its namesake in
// $WEFT_CASES. Skips the test if there are none.
std::vector<std::string> CaseLines(std::string_view name);

// Skips the test, or fails it if the environment variable `required_by` is set
// (WEFT_REQUIRE_GPU, WEFT_REQUIRE_HUB).
void SkipUnlessRequired(const char* required_by, std::string_view why);

}  // namespace weft::testing
