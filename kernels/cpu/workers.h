#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "weft/kernels/cpu/thread_pool.h"

namespace weft::kernels {

// Memory for a kernel's temporaries, which is not counted as tensors' memory.
class Scratch {
 public:
  // Room for `count` Ts, 64-byte aligned and valid until the next call.
  template <typename T = float>
  T* Reserve(int64_t count) {
    const auto lines = static_cast<size_t>(count * sizeof(T) / sizeof(Line) + 1);
    if (lines > capacity_) Grow(lines);
    return reinterpret_cast<T*>(lines_.get());
  }

  // The same, for several arrays of floats.
  template <typename... Counts>
  std::array<float*, sizeof...(Counts)> Arrays(Counts... counts) {
    const auto padded = [](int64_t count) { return (count + 15) & -16; };
    float* next = Reserve((padded(counts) + ...));
    return {std::exchange(next, next + padded(counts))...};
  }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  void Grow(size_t lines);

  std::unique_ptr<Line[]> lines_;
  size_t capacity_ = 0;
};

// The threads of one device: the caller's and a pool's.
class Workers {
 public:
  // About the least work, in elements of a cheap map, that repays waking a thread.
  static constexpr int64_t kGrain = 32768;

  explicit Workers(int threads) : threads_(threads), scratch_(threads), pool_(threads) {}

  int threads() const { return threads_; }
  // Into how many ranges Split would now cut so many elements of work. That changes with the load
  // on the machine, so no result may depend on it.
  int64_t Ranges(int64_t work) const;

  // Calls body(begin, end, scratch) on ranges that cover [0, n), where each item is about `cost`
  // elements of work. Ranges that run at the same time have a Scratch each. An exception
  // from one is thrown here once all have ended. Calls do not nest.
  template <typename Body>
  void Split(int64_t n, int64_t cost, const Body& body) {
    if (threads_ > 1 && n > 1 && n * cost >= 2 * kGrain) {
      Run(n, n * cost, body);
    } else if (n > 0) {
      body(0, n, scratch_[0]);
    }
  }

  // A Scratch that Split does not hand out, for what all its ranges share.
  Scratch& shared() { return shared_; }

 private:
  void Run(int64_t n, int64_t work, absl::FunctionRef<void(int64_t, int64_t, Scratch&)> body);

  int threads_;
  std::vector<Scratch> scratch_;
  Scratch shared_;
  ThreadPool pool_;
};

}  // namespace weft::kernels
