#include "weft/comm/threads/hub.h"

#include <sched.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "weft/comm/stopwatch.h"

namespace weft::internal {
namespace {

using State = RankReport::State;
using namespace std::chrono_literals;

// A few times what it costs to fall asleep and be woken.
constexpr auto kSpinTime = 200us;
constexpr auto kTimeBeforeLookingAround = 3us;
// The least that ranks get to notice a failure before the process is ended.
constexpr double kSecondsToUnwind = 10;

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// It never yields, since a busy process on the same core would then take a whole time slice.
bool SpinBriefly(absl::FunctionRef<bool()> ready, absl::FunctionRef<bool()> in_the_way) {
  constexpr int kTriesPerClockRead = 64;
  std::optional<std::chrono::steady_clock::time_point> end;
  while (true) {
    for (int i = 0; i < kTriesPerClockRead; ++i) {
      Pause();
      if (ready()) return true;
    }
    const auto now = std::chrono::steady_clock::now();
    if (!end) end = now + kSpinTime;
    if (now > *end) return false;
    if (now > *end - kSpinTime + kTimeBeforeLookingAround && in_the_way()) return false;
  }
}

}  // namespace

Hub::Hub(int ranks, double timeout_seconds, bool spin)
    : seats_(ranks), timeout_seconds_(timeout_seconds), spin_(spin) {
  for (Seat& seat : seats_) seat.report.state = State::kRunning;
}

const Call& Hub::Record(int rank, GroupLog& log, const Collective& collective) {
  if (troubled_.load(std::memory_order_relaxed)) Poll(rank, 0, [] { return Awaited(); });
  NoteCore(rank);
  const std::lock_guard lock(seats_[rank].journal_mutex);
  return seats_[rank].journal.Record(log, collective);
}

void Hub::Await(int rank, absl::FunctionRef<bool()> ready, absl::FunctionRef<Awaited()> describe) {
  if (ready() || (spin_ && SpinBriefly(ready, [&] { return SharesCore(rank); }))) return;
  Sleep(rank, {ready, describe});
  NoteCore(rank);
}

void Hub::NoteCore(int rank) {
  std::atomic<int>& noted = seats_[rank].core;
  const int core = sched_getcpu();
  if (noted.load(std::memory_order_relaxed) != core) noted.store(core, std::memory_order_relaxed);
}

// The awaited rank may be queued for this very core, when other programs use the rest.
bool Hub::SharesCore(int rank) const {
  const int core = sched_getcpu();
  for (int other = 0; other < size(); ++other) {
    if (other != rank && seats_[other].core.load(std::memory_order_relaxed) == core) return true;
  }
  return false;
}

void Hub::Sleep(int rank, const Waiter& waiter) {
  Seat& seat = seats_[rank];
  std::unique_lock lock(mutex_);
  seat.waiter = &waiter;
  seat.asleep = true;
  ++blocked_;
  bool ready = false;
  const auto over = [&] {
    ready = waiter.ready();
    if (ready) return true;
    FailIfStuck();
    FailIfGraceIsOver();
    return failed_.load();
  };
  if (!WaitWhileRunning(seat.wake, lock, timeout_seconds_, over)) {
    timed_out_ = true;
    SetFailure(TimeoutHeadline(rank, waiter.describe(), timeout_seconds_));
  }
  --blocked_;
  seat.asleep = false;
  seat.waiter = nullptr;
  lock.unlock();
  if (!ready) ThrowFailure();
}

void Hub::WakeSleeper(int rank) {
  // The sleeper holds the mutex from its last look at `ready` until it waits.
  mutex_.lock();
  mutex_.unlock();
  seats_[rank].wake.notify_one();
}

void Hub::Poll(int rank, double seconds_waited, absl::FunctionRef<Awaited()> describe) {
  const bool late = seconds_waited > timeout_seconds_;
  if (!late && !troubled_) return;
  {
    const std::lock_guard lock(mutex_);
    const auto never = [] { return false; };
    const Waiter waiter = {never, describe};
    if (seconds_waited > 0) seats_[rank].waiter = &waiter;
    FailIfGraceIsOver();
    if (late && !failed_) {
      timed_out_ = true;
      SetFailure(TimeoutHeadline(rank, describe(), timeout_seconds_));
    }
    seats_[rank].waiter = nullptr;
  }
  if (failed_) ThrowFailure();
}

void Hub::TouchPeers(int rank, absl::FunctionRef<void()> touch) {
  std::atomic<bool>& touching = seats_[rank].touching;
  touching = true;
  const bool failed = failed_;
  try {
    if (!failed) touch();
  } catch (const std::exception& error) {
    touching = false;
    Fail(fmt::format("rank {}: {}", rank, error.what()));
  }
  touching.store(false, std::memory_order_release);
  if (failed) ThrowFailure();
}

void Hub::Abort(const std::string& headline) {
  const std::lock_guard lock(mutex_);
  if (!failed_) SetFailure(headline);
}

void Hub::Fail(const std::string& headline) {
  Abort(headline);
  ThrowFailure();
}

void Hub::ThrowFailure() {
  for (const Seat& seat : seats_) {
    while (seat.touching) std::this_thread::yield();
  }
  throw Error(Error::Kind::kRunFailed, failure_->what());
}

void Hub::FailIfStuck() {
  if (failed_ || blocked_ == 0 || blocked_ + departed_ < size()) return;
  int stuck = -1;
  for (int rank = size() - 1; rank >= 0; --rank) {
    if (seats_[rank].waiter == nullptr) continue;
    if (seats_[rank].waiter->ready()) return;
    stuck = rank;
  }
  const std::optional<std::string> mismatch = FindMismatch(CollectReports());
  SetFailure(mismatch ? *mismatch : DeadlockHeadline(stuck, seats_[stuck].waiter->describe()));
}

void Hub::FailIfGraceIsOver() {
  if (!failed_ && first_to_throw_ >= 0 && Clock::now() >= grace_end_) SetFailure("");
}

// Whatever goes wrong after a rank has thrown is put down to that.
void Hub::SetFailure(const std::string& headline) {
  reports_at_failure_ = CollectReports();
  failure_ = first_to_throw_ >= 0
                 ? ErrorOfThrow(first_to_throw_, reports_at_failure_)
                 : Error(Error::Kind::kRunFailed, WithReports(headline, reports_at_failure_));
  troubled_ = true;
  failed_ = true;
  for (Seat& seat : seats_) seat.wake.notify_one();
  departure_.notify_one();
}

std::vector<RankReport> Hub::CollectReports() {
  std::vector<RankReport> reports;
  for (Seat& seat : seats_) {
    RankReport& report = reports.emplace_back(seat.report);
    if (seat.waiter != nullptr && !seat.waiter->ready()) {
      report.state = State::kWaiting;
      report.awaited = seat.waiter->describe();
    }
    const std::lock_guard lock(seat.journal_mutex);
    report.recent = seat.journal.Recent();
  }
  return reports;
}

void Hub::Leave(int rank, const std::exception_ptr& exception) {
  const std::lock_guard lock(mutex_);
  RankReport& report = seats_[rank].report;
  report.End(exception);
  ++departed_;
  if (exception != nullptr && first_to_throw_ < 0 && !failed_) {
    first_to_throw_ = rank;
    first_exception_ = exception;
    grace_end_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(kGraceSeconds * 1s);
    troubled_ = true;
  }
  // A slow rank may come to the same error after the grace.
  if (failed_ && first_to_throw_ >= 0 && report.message == seats_[first_to_throw_].report.message) {
    reports_at_failure_[rank].End(exception);
  }
  FailIfStuck();
  if (departed_ == size() && first_to_throw_ >= 0 && !failed_) SetFailure("");
  departure_.notify_one();
}

void Hub::AwaitDepartures() {
  std::unique_lock lock(mutex_);
  const auto all_left = [&] { return departed_ == size(); };
  departure_.wait(lock, [&] { return all_left() || troubled_; });
  if (WaitWhileRunning(departure_, lock, kSecondsToUnwind, all_left)) return;
  FailIfGraceIsOver();
  if (!timed_out_ && WaitWhileRunning(departure_, lock, timeout_seconds_, all_left)) return;
  std::fprintf(stderr, "weft: %s\nA rank did not stop, so the process ends here.\n",
               failure_->what());
  std::fflush(nullptr);
  std::_Exit(failure_->kind() == Error::Kind::kBadInput ? 2 : 1);
}

void Hub::RethrowFailure() const {
  if (!failure_) return;
  if (first_to_throw_ < 0) throw *failure_;
  try {
    std::rethrow_exception(first_exception_);
  } catch (const Error&) {
    throw ErrorOfThrow(first_to_throw_, reports_at_failure_);
  }
}

}  // namespace weft::internal
