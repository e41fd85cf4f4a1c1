#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "weft/comm/check/flight_recorder.h"
#include "weft/comm/check/report.h"

namespace weft::internal {

inline constexpr size_t kCacheLine = 64;

// The thread ranks of one launch wait for each other through this object. It sees every wait, so it
// detects a deadlock as soon as the last rank blocks, and it decides how the launch ends.
class ThreadCoordinator {
 public:
  // With `spin`, a wait spins before it sleeps. That pays only if every rank has a core of its own.
  ThreadCoordinator(int ranks, double timeout_seconds, bool spin);

  int size() const { return static_cast<int>(ranks_.size()); }

  // Records a call in the rank's flight recorder. Throws if the launch has failed.
  const CollectiveCall& Record(int rank, GroupSequence& sequence, const Collective& collective);

  // Returns once `ready()` is true, or throws when the launch fails. Other threads may call both
  // functions meanwhile. A thread that makes `ready` true must do so by a sequentially consistent
  // write, and then call Wake.
  void Await(int rank, absl::FunctionRef<bool()> ready, absl::FunctionRef<Awaited()> describe);
  void Wake(int rank) {
    if (ranks_[rank].asleep.load()) WakeSleeper(rank);
  }
  // A rank calls this repeatedly during a wait whose end the coordinator cannot see, such as one
  // for a device. It throws if the launch has failed or the wait has lasted too long.
  void Poll(int rank, double seconds_waited, absl::FunctionRef<Awaited()> describe);

  // Runs `access`, which uses the memory of other ranks. If the launch fails meanwhile, those ranks
  // stay in their waits until `access` is done, so their tensors stay alive.
  void AccessPeerMemory(int rank, absl::FunctionRef<void()> access);

  // Ends all waits, now and later, with this message, unless the launch has failed already.
  void Abort(const std::string& headline);
  // Aborts the launch in the same way, and throws.
  [[noreturn]] void Fail(const std::string& headline);

  // Records that the rank's program has ended. `exception` is null if it returned.
  void Leave(int rank, const std::exception_ptr& exception);
  // Waits until all ranks have left. A thread cannot be stopped from outside, so if one is still
  // running long after a failure, this prints the failure and ends the process.
  void AwaitAllRanks();
  // Throws the first cause of failure, if there was one. Call it after all ranks have left.
  void RethrowFailure() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Waiter {
    absl::FunctionRef<bool()> ready;
    absl::FunctionRef<Awaited()> describe;
  };
  struct alignas(kCacheLine) RankState {
    std::atomic<bool> asleep = false;
    std::atomic<int> core = -1;  // The rank last ran on this core.
    std::condition_variable wake;
    const Waiter* waiter = nullptr;  // The coordinator's mutex guards this and `report`.
    RankReport report;               // Its recent calls are left empty.

    alignas(kCacheLine) std::atomic<bool> accessing_peers = false;
    std::mutex recorder_mutex;
    FlightRecorder recorder;
  };

  void NoteCore(int rank);
  bool SharesCore(int rank) const;
  void Sleep(int rank, const Waiter& waiter);
  void WakeSleeper(int rank);
  [[noreturn]] void ThrowFailure();

  // The caller of these must hold the mutex.
  void FailIfStuck();
  void FailIfGraceIsOver();
  void SetFailure(const std::string& headline);
  std::vector<RankReport> CollectReports();

  std::vector<RankState> ranks_;
  const double timeout_seconds_;
  const bool spin_;
  // `failing_` is set from the first throw or failure on. `failed_` publishes `failure_`.
  std::atomic<bool> failing_ = false, failed_ = false;

  alignas(kCacheLine) std::mutex mutex_;
  std::condition_variable rank_ended_;
  int blocked_ = 0, ranks_ended_ = 0;
  int first_to_throw_ = -1;
  std::exception_ptr first_exception_;
  Clock::time_point grace_end_ = Clock::time_point::max();
  bool timed_out_ = false;
  std::optional<Error> failure_;
  std::vector<RankReport> reports_at_failure_;
};

}  // namespace weft::internal
