#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "weft/comm/check/journal.h"
#include "weft/comm/check/report.h"

namespace weft::internal {

inline constexpr size_t kCacheLine = 64;

// Where the thread ranks of one launch wait for each other. It sees every wait, so it knows a
// deadlock when the last rank blocks, and it decides how the launch ends.
class Hub {
 public:
  // Waits `spin` before they sleep only if every rank has a core to do it on.
  Hub(int ranks, double timeout_seconds, bool spin);

  int size() const { return static_cast<int>(seats_.size()); }

  // Notes a call in the rank's journal. Throws if the launch has failed.
  const Call& Record(int rank, GroupLog& log, const Collective& collective);

  // Returns once `ready()`, or throws when the launch fails. Both functions may be called by other
  // threads meanwhile. Whoever makes `ready` true, by a sequentially consistent write, calls Wake.
  void Await(int rank, absl::FunctionRef<bool()> ready, absl::FunctionRef<Awaited()> describe);
  void Wake(int rank) {
    if (seats_[rank].asleep.load()) WakeSleeper(rank);
  }
  // For a wait that the hub cannot see the end of, such as one for a device. Throws if the launch
  // has failed or the wait has lasted too long.
  void Poll(int rank, double seconds_waited, absl::FunctionRef<Awaited()> describe);

  // Runs `touch`, which uses other ranks' memory. They do not leave a failed wait meanwhile.
  void TouchPeers(int rank, absl::FunctionRef<void()> touch);

  // Ends all waits, now and later, with this message, unless the launch has failed already.
  void Abort(const std::string& headline);
  // The same, and throws.
  [[noreturn]] void Fail(const std::string& headline);

  // The rank's program has ended, with `exception` unless null.
  void Leave(int rank, const std::exception_ptr& exception);
  // Waits until all ranks have left. A thread cannot be stopped from outside, so if one is still
  // running long after a failure, this prints the failure and ends the process.
  void AwaitDepartures();
  // Afterwards: throws the first cause, if there was one.
  void RethrowFailure() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Waiter {
    absl::FunctionRef<bool()> ready;
    absl::FunctionRef<Awaited()> describe;
  };
  struct alignas(kCacheLine) Seat {
    std::atomic<bool> asleep = false;
    std::atomic<int> core = -1;  // Where the rank last ran.
    std::condition_variable wake;
    const Waiter* waiter = nullptr;  // Guarded by the hub's mutex, like `report`.
    RankReport report;               // Without the recent calls.

    alignas(kCacheLine) std::atomic<bool> touching = false;
    std::mutex journal_mutex;
    Journal journal;
  };

  void NoteCore(int rank);
  bool SharesCore(int rank) const;
  void Sleep(int rank, const Waiter& waiter);
  void WakeSleeper(int rank);
  [[noreturn]] void ThrowFailure();

  // These need the mutex.
  void FailIfStuck();
  void FailIfGraceIsOver();
  void SetFailure(const std::string& headline);
  std::vector<RankReport> CollectReports();

  std::vector<Seat> seats_;
  const double timeout_seconds_;
  const bool spin_;
  // `troubled_` is set from the first throw or failure on. `failed_` publishes `failure_`.
  std::atomic<bool> troubled_ = false, failed_ = false;

  alignas(kCacheLine) std::mutex mutex_;
  std::condition_variable departure_;
  int blocked_ = 0, departed_ = 0;
  int first_to_throw_ = -1;
  std::exception_ptr first_exception_;
  Clock::time_point grace_end_ = Clock::time_point::max();
  bool timed_out_ = false;
  std::optional<Error> failure_;
  std::vector<RankReport> reports_at_failure_;
};

}  // namespace weft::internal
