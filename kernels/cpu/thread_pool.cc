#include "weft/kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>
#include <system_error>

namespace weft::kernels {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// How long a helper looks for the next job, and the owner for the end of this one, before sleeping.
constexpr auto kHelperSpinTime = 1ms;
constexpr auto kOwnerSpinTime = 200us;
// A yield that takes this long has let another thread compute. The helper then counts as crowded.
constexpr auto kSlowYield = 500us;
constexpr auto kCrowdedTime = 50ms;

// Spins for about a microsecond.
template <typename Done>
bool SpinUntil(const Done& done) {
  for (int i = 0; i < 64; ++i) {
    if (done()) return true;
    hwy::Pause();
  }
  return false;
}

}  // namespace

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  ++jobs_;
  job_posted_.notify_all();
}

void ThreadPool::StartHelpers() {
  started_ = true;
  try {
    for (int thread = 1; thread < threads(); ++thread)
      helpers_.emplace_back([this, thread] { Help(thread); });
  } catch (const std::system_error&) {
    // The threads that did start take the tasks of those that could not.
  }
}

int ThreadPool::First(int thread) const {
  return thread * (count_ / threads()) + std::min(thread, count_ % threads());
}

void ThreadPool::Run(int count, Task task) {
  if (!started_) StartHelpers();
  task_ = &task;
  count_ = count;
  unfinished_.store(count, std::memory_order_relaxed);
  for (int thread = 0; thread < std::min(threads(), count); ++thread)
    queues_[thread].left.store(First(thread + 1) - First(thread), std::memory_order_release);
  ++jobs_;
  if (sleepers_ > 0) {
    // A sleeper holds the mutex from its last look at `jobs_` until it waits.
    mutex_.lock();
    mutex_.unlock();
    job_posted_.notify_all();
  }
  TakeTasks(0);
  AwaitTasks();
}

void ThreadPool::TakeTasks(int thread) {
  for (int i = 0; i < threads(); ++i) {
    const int queue = (thread + i) % threads();
    std::atomic<int>& left = queues_[queue].left;
    for (int seen = left.load(std::memory_order_relaxed); seen > 0;) {
      if (!left.compare_exchange_weak(seen, seen - 1, std::memory_order_acquire)) continue;
      (*task_)(First(queue + 1) - seen, thread);
      if (--unfinished_ == 0) {
        if (!owner_asleep_) return;
        const std::lock_guard lock(mutex_);
        return job_done_.notify_one();
      }
      seen = left.load(std::memory_order_relaxed);
    }
  }
}

// The owner does not yield, which could cost it a time slice for every job. It soon sleeps instead,
// so that a helper that lost its core in the middle of a task can have this one.
void ThreadPool::AwaitTasks() {
  const auto done = [&] { return unfinished_ == 0; };
  if (SpinUntil(done)) return;
  for (const auto end = Clock::now() + kOwnerSpinTime; Clock::now() < end;) {
    if (SpinUntil(done)) return;
  }
  std::unique_lock lock(mutex_);
  owner_asleep_ = true;
  job_done_.wait(lock, done);
  owner_asleep_ = false;
}

// A helper yields between jobs. So if it shares its core, it gives way while it holds no task, and
// is seldom preempted while the owner waits for it.
void ThreadPool::Help(int thread) {
  int64_t seen = 0;
  const auto posted = [&] { return jobs_ != seen; };
  bool crowded = false;
  Clock::time_point crowded_until;
  while (!closing_) {
    const auto end = Clock::now() + kHelperSpinTime;
    do {
      const auto before = Clock::now();
      if (before > end) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        job_posted_.wait(lock, posted);
        --sleepers_;
        break;
      }
      std::this_thread::yield();
      const auto after = Clock::now();
      if (after - before > kSlowYield) crowded_until = after + kCrowdedTime;
      if (crowded != (after < crowded_until)) {
        crowded = !crowded;
        crowded_ += crowded ? 1 : -1;
      }
    } while (!SpinUntil(posted));
    seen = jobs_;
    TakeTasks(thread);
  }
}

}  // namespace weft::kernels
