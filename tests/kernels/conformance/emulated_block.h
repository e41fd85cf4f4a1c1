#pragma once

#include <absl/functional/function_ref.h>
#include <ucontext.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "weft/kernels/grid/grid_loops.h"

namespace weft::testing {

class EmulatedBlock;

// The Thread of grid/block_group.h.
class EmulatedThread {
 public:
  EmulatedThread(EmulatedBlock& block, int lane) : block_(block), lane_(lane) {}

  int lane() const { return lane_; }
  int lanes() const;
  int block() const;
  int blocks() const;
  void Sync() const;
  std::byte* memory() const;
  template <typename T>
  T* slots() const {
    return static_cast<T*>(Slots());
  }

  // A tree, as shuffles make. Other threads than a warp's first get garbage, as they do on a GPU.
  template <typename T, typename Fn>
  T WarpReduce(T value, const Fn& fn) const {
    T values[kernels::kWarpSize];
    ShareInWarp(&value, values, sizeof(T));
    if (lane_ % kernels::kWarpSize != 0) return value;
    for (int step = 1; step < kernels::kWarpSize; step *= 2) {
      for (int i = 0; i < kernels::kWarpSize; i += 2 * step) {
        values[i] = fn(values[i], values[i + step]);
      }
    }
    return values[0];
  }

  template <typename T>
  T WarpSum(T value) const {
    T values[kernels::kWarpSize];
    ShareInWarp(&value, values, sizeof(T));
    T sum = 0;
    for (int i = 0; i <= lane_ % kernels::kWarpSize; ++i) sum += values[i];
    return sum;
  }

 private:
  void* Slots() const;
  // Waits for the warp, but not for the rest of the block.
  void ShareInWarp(const void* own, void* all, size_t size) const;

  EmulatedBlock& block_;
  int lane_;
};

// Runs a block's threads as coroutines. Each warp gets as far ahead of the others as barriers let
// it, in rising or falling order by turns, so that a missing barrier gives a wrong answer. A
// barrier that only some threads reach, or a write past the block's memory, ends the test.
class EmulatedBlock {
 public:
  using Program = absl::FunctionRef<void(const EmulatedThread&)>;

  void Run(const kernels::Grid& grid, int number, bool uses_barriers, Program program);

 private:
  friend class EmulatedThread;

  enum class State { kRunning, kAtWarpStep, kAtBarrier, kDone };

  struct Lane {
    ucontext_t context;
    std::unique_ptr<std::byte[]> stack;
    State state;
    const void* offered;  // The arguments of ShareInWarp.
    void* gathered;
    size_t size;
  };

  static void Enter(unsigned high, unsigned low);
  void Start(Lane& lane);
  void Pause(int lane, State state);
  State RunWarp(int first);
  // The i-th of n to run.
  int InTurn(int i, int n) const { return falling_ ? n - 1 - i : i; }

  kernels::Grid grid_ = {};
  int number_ = 0;
  bool falling_ = false;
  const Program* program_ = nullptr;
  int current_ = 0;
  ucontext_t scheduler_ = {};
  std::vector<Lane> lanes_ = std::vector<Lane>(kernels::kMaxWarps * kernels::kWarpSize);
  std::vector<std::byte> memory_;
  alignas(16) std::byte slots_[kernels::kMaxWarps * kernels::kSlotBytes] = {};
};

}  // namespace weft::testing
