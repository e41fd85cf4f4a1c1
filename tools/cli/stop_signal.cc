#include "weft/tools/cli/stop_signal.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <initializer_list>

namespace weft::cli {
namespace {

// A handler can reach nothing but globals.
std::atomic<bool> stop_requested = false;
std::atomic<int64_t> first_signal_time = 0;  // In milliseconds; 0 until an interrupt comes.

void OnWarning(int) { stop_requested = true; }

void OnInterrupt(int signal) {
  stop_requested = true;
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t time = 1 + now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  int64_t first = 0;
  // Programs such as `timeout` pass on one request as two signals, in quick succession.
  if (first_signal_time.compare_exchange_strong(first, time) || time - first < 1000) return;
  std::signal(signal, SIG_DFL);
  raise(signal);
}

}  // namespace

void CatchStopSignals() {
  struct sigaction action = {};
  action.sa_handler = OnInterrupt;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  action.sa_handler = OnWarning;
  for (const int signal : {SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU}) {
    struct sigaction before = {};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);  // Ignored under nohup.
  }
}

bool StopRequested() { return stop_requested; }

}  // namespace weft::cli
