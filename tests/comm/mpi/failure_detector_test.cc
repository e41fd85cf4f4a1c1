#include "weft/comm/mpi/failure_detector.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace weft::internal {
namespace {

using Catch::Matchers::StartsWith;

// Returns what a detector decides within a simulated minute if rank r always answers `answer(r)`.
std::optional<LaunchOutcome> RunDetector(const std::function<ProcessStatus(int)>& answer) {
  int64_t asked = 0;
  FailureDetector detector(2, 1, [&](int64_t probe) { asked = probe; });
  int64_t answered = -1;
  for (int tick = 0; tick < 600; ++tick) {
    for (int rank = 0; rank < 2 && answered != asked; ++rank) {
      ProcessStatus status = answer(rank);
      status.probe = asked;
      detector.UpdateStatus(rank, DecodeStatus(Encode(status)), tick * 0.1);
    }
    answered = asked;
    if (std::optional<LaunchOutcome> outcome = detector.Evaluate(tick * 0.1)) return outcome;
  }
  return std::nullopt;
}

ProcessStatus Waiting(int rank) {
  return {.report = {.state = RankReport::State::kWaiting, .awaited = {"a test", {1 - rank}}}};
}

TEST_CASE("ranks that wait with nothing under way are deadlocked") {
  const std::optional<LaunchOutcome> outcome = RunDetector(Waiting);
  REQUIRE(outcome);
  CHECK_THAT(outcome->error->what(), StartsWith("deadlock: rank 0 waits for rank 1 in a test"));
}

TEST_CASE("ranks that wait for something that may still come are not") {
  int64_t progress = 0;
  const std::function<void(int, ProcessStatus&)> reasons[] = {
      [](int rank, ProcessStatus& status) { (rank == 0 ? status.sends : status.receives) = {7}; },
      [](int rank, ProcessStatus& status) { status.unread_messages = rank; },
      [](int rank, ProcessStatus& status) { status.waits_for_device = rank == 0; },
      [&](int, ProcessStatus& status) { status.progress = ++progress; },
  };
  for (const auto& reason : reasons) {
    CHECK_FALSE(RunDetector([&](int rank) {
      ProcessStatus status = Waiting(rank);
      reason(rank, status);
      return status;
    }));
  }
}

}  // namespace
}  // namespace weft::internal
