#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::kernels {

// Threads that help their owner with the tasks of one job at a time. Each task is meant for one
// thread, so that it finds its data in that core's cache, but any thread that has none left takes
// it. Unlike OpenMP's team, the owner therefore never waits for a helper that has no core.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int task, int thread)>;

  // The owner is one of `threads`, with the number 0. The others start with the first job.
  explicit ThreadPool(int threads) : queues_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ~ThreadPool();

  // Runs the tasks [0, count), which must not throw, and returns when all have ended.
  void Run(int count, Task task);

  // How many helpers have lately had to share their core.
  int crowded() const { return crowded_.load(std::memory_order_relaxed); }

 private:
  // The tasks meant for one thread that nobody has taken.
  struct alignas(64) Queue {
    std::atomic<int> left = 0;
  };

  int threads() const { return static_cast<int>(queues_.size()); }
  // The first task in the queue of `thread`.
  int First(int thread) const;
  void StartHelpers();
  void Help(int thread);
  void TakeTasks(int thread);
  void AwaitTasks();

  std::vector<Queue> queues_;
  bool started_ = false;

  // The job. A helper reads it only while it holds one of its tasks.
  alignas(64) const Task* task_ = nullptr;
  int count_ = 0;
  std::atomic<int64_t> jobs_ = 0;
  std::atomic<bool> closing_ = false;

  alignas(64) std::atomic<int> unfinished_ = 0;

  alignas(64) std::atomic<int> sleepers_ = 0, crowded_ = 0;
  std::atomic<bool> owner_asleep_ = false;
  std::mutex mutex_;
  std::condition_variable job_posted_, job_done_;
  std::vector<std::jthread> helpers_;
};

}  // namespace weft::kernels
