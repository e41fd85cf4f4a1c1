#pragma once

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <string>
#include <vector>

#include "weft/io/file.h"
#include "weft/tests/support/devices.h"
#include "weft/tests/tools/train/step_lines.h"

// Runs of `weft train` and `weft checkpoint` on the tiny models.
namespace weft::testing {

using Lines = std::vector<internal::Json>;

// The settings of PyTorch's recorded runs.
inline constexpr char kRecorded[] = "--batch 5 --seq 7 --lr 1e-3 --weight-decay 1";
inline constexpr char kGpt2[] = "--model tests/data/tiny_gpt2";

inline std::vector<std::string> TrainWords(const std::string& flags) {
  const bool has_data = flags.find("--data") != std::string::npos;
  return WeftWords(fmt::format("train --device {} --threads 1 {} {}", TestDevice(), flags,
                               has_data ? "" : std::string("--data ") + kTrainingText));
}

template <typename... Args>
CommandResult TryTrain(fmt::format_string<const Args&...> flags, const Args&... args) {
  return RunCommand(TrainWords("--json " + fmt::format(flags, args...)));
}

template <typename... Args>
Lines Train(fmt::format_string<const Args&...> flags, const Args&... args) {
  return StepLines(TryTrain(flags, args...));
}

inline CommandResult Checkpoint(const std::string& words) {
  return RunCommand(WeftWords("checkpoint " + words));
}

inline int SavedStep(const std::string& folder) {
  REQUIRE(Checkpoint("verify " + folder).status == 0);
  return StepLines(Checkpoint("inspect --json " + folder)).at(0).Get<int>("step");
}

inline void CheckSays(const CommandResult& result, int status, const std::string& part) {
  CAPTURE(result.err, part);
  CHECK(result.status == status);
  CHECK(result.err.find(part) != std::string::npos);
}

inline std::string Contents(const std::string& path) { return internal::ReadFile(path, 1 << 24); }
inline double Loss(const internal::Json& line) { return line.Get<double>("loss"); }

}  // namespace weft::testing
