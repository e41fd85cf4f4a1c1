#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace weft::internal {

// Gives a deadline to a call of MPI that blocks, and that can be neither polled nor interrupted.
// Unless it is destroyed in time, it prints that `rank` waits in `what`, and ends the process with
// status 1, whereupon the launcher ends the others.
class Watchdog {
 public:
  Watchdog(int rank, std::string what, double timeout_seconds);
  Watchdog(const Watchdog&) = delete;
  ~Watchdog();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool in_time_ = false;
  std::jthread thread_;
};

}  // namespace weft::internal
