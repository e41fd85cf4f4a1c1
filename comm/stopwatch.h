#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace weft::internal {

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Every deadline uses this clock. It leaves out the time in which the process was stopped or
// frozen, as when a scheduler suspends a job. The system has no such clock, so a waiter reads this
// one often, and a longer gap between two readings counts only as `longest_gap`.
class DeadlineClock {
 public:
  DeadlineClock() = default;
  explicit DeadlineClock(double longest_gap) : longest_gap_(longest_gap) {}

  double seconds() {
    const double now = wall_.seconds();
    return total_ += std::min(now - std::exchange(last_, now), longest_gap_);
  }

 private:
  Stopwatch wall_;
  double longest_gap_ = 0.05, last_ = 0, total_ = 0;
};

// Waits on `condition` until `done()`, for at most `seconds` of running time. Returns `done()`.
template <typename Done>
bool WaitWhileRunning(std::condition_variable& condition, std::unique_lock<std::mutex>& lock,
                      double seconds, const Done& done) {
  const double step = std::min(seconds / 16, 1.0);
  DeadlineClock waited(step);
  while (!done()) {
    if (waited.seconds() >= seconds) return false;
    condition.wait_for(lock, std::chrono::duration<double>(step));
  }
  return true;
}

// Pauses a polling loop that has been idle for `seconds_idle`. The pauses add about 2% to a long
// wait.
void Backoff(double seconds_idle);

}  // namespace weft::internal
