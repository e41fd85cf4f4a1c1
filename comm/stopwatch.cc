#include "weft/comm/stopwatch.h"

#include <thread>

namespace weft::internal {
namespace {

// A yield is the quickest way to let a peer on the same core run. But where a busy process shares
// the core, each yield gives it a whole time slice. So after a yield that took that long, this
// thread makes none for a while, and this returns false.
bool YieldIfQuick() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kTimeSlice{700};
  constexpr int kPausePerLoss = 20;
  thread_local Clock::time_point next_try;
  const Clock::time_point start = Clock::now();
  if (start < next_try) return false;
  std::this_thread::yield();
  const Clock::duration lost = Clock::now() - start;
  if (lost > kTimeSlice)
    next_try = start + kPausePerLoss * std::min<Clock::duration>(lost, 8 * kTimeSlice);
  return true;
}

}  // namespace

void Backoff(double seconds_idle) {
  constexpr double kSecondsToYield = 2e-3, kSecondsToSpin = 50e-6, kLongestSleep = 2e-3;
  if (seconds_idle < kSecondsToYield && (YieldIfQuick() || seconds_idle < kSecondsToSpin)) return;
  std::this_thread::sleep_for(
      std::chrono::duration<double>(std::min(seconds_idle / 50, kLongestSleep)));
}

}  // namespace weft::internal
