#include "weft/comm/mpi/watchdog.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "weft/comm/check/report.h"
#include "weft/comm/stopwatch.h"

namespace weft::internal {

Watchdog::Watchdog(int rank, std::string what, double timeout_seconds) {
  // These calls take a while even when nobody is late.
  constexpr double kShortestTimeout = 5;
  const double seconds = std::max(timeout_seconds, kShortestTimeout);
  thread_ = std::jthread([this, rank, seconds, awaited = Awaited{std::move(what)}] {
    std::unique_lock lock(mutex_);
    if (WaitWhileRunning(changed_, lock, seconds, [&] { return in_time_; })) return;
    std::fputs(fmt::format("weft: {}\n", TimeoutHeadline(rank, awaited, seconds)).c_str(), stderr);
    std::fflush(nullptr);
    std::_Exit(1);
  });
}

Watchdog::~Watchdog() {
  const std::lock_guard lock(mutex_);
  in_time_ = true;
  changed_.notify_one();
}

}  // namespace weft::internal
