#include "weft/tests/kernels/conformance/emulated_block.h"

#include <absl/log/absl_check.h>

#include <cstring>

namespace weft::testing {
namespace {

using kernels::kWarpSize;

constexpr size_t kStackBytes = 64 << 10;
constexpr int kGuardBytes = 4096;
constexpr std::byte kPoison{0xff};  // NaN in every float type.

}  // namespace

int EmulatedThread::lanes() const { return block_.grid_.threads; }
int EmulatedThread::block() const { return block_.number_; }
int EmulatedThread::blocks() const { return block_.grid_.blocks; }
void EmulatedThread::Sync() const { block_.Pause(lane_, EmulatedBlock::State::kAtBarrier); }
std::byte* EmulatedThread::memory() const { return block_.memory_.data(); }
void* EmulatedThread::Slots() const { return block_.slots_; }

void EmulatedThread::ShareInWarp(const void* own, void* all, size_t size) const {
  EmulatedBlock::Lane& lane = block_.lanes_[lane_];
  lane.offered = own;
  lane.gathered = all;
  lane.size = size;
  block_.Pause(lane_, EmulatedBlock::State::kAtWarpStep);
}

void EmulatedBlock::Run(const kernels::Grid& grid, int number, bool uses_barriers,
                        Program program) {
  ABSL_CHECK(grid.threads > 0 && grid.threads % kWarpSize == 0);
  ABSL_CHECK(grid.threads <= std::ssize(lanes_));
  grid_ = grid;
  number_ = number;
  falling_ = !falling_;
  if (!uses_barriers) {
    for (int i = 0; i < grid.threads; ++i) program(EmulatedThread(*this, InTurn(i, grid.threads)));
    return;
  }

  program_ = &program;
  memory_.resize(grid.memory_bytes + kGuardBytes);
  std::memset(memory_.data(), static_cast<int>(kPoison), memory_.size());
  for (int i = 0; i < grid.threads; ++i) Start(lanes_[i]);
  const int warps = grid.threads / kWarpSize;
  for (State reached = State::kRunning; reached != State::kDone;) {
    reached = RunWarp(InTurn(0, warps) * kWarpSize);
    for (int i = 1; i < warps; ++i) {
      ABSL_CHECK(RunWarp(InTurn(i, warps) * kWarpSize) == reached) << "a warp missed a barrier";
    }
  }
  for (int i = 0; i < kGuardBytes; ++i) {
    ABSL_CHECK(memory_[grid.memory_bytes + i] == kPoison) << "a write past the block's memory";
  }
  program_ = nullptr;
}

void EmulatedBlock::Start(Lane& lane) {
  if (!lane.stack) lane.stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  ABSL_CHECK(getcontext(&lane.context) == 0);
  lane.context.uc_stack.ss_sp = lane.stack.get();
  lane.context.uc_stack.ss_size = kStackBytes;
  lane.context.uc_link = &scheduler_;
  // makecontext passes only ints.
  const auto self = reinterpret_cast<uint64_t>(this);
  makecontext(&lane.context, reinterpret_cast<void (*)()>(&Enter), 2,
              static_cast<unsigned>(self >> 32), static_cast<unsigned>(self));
}

void EmulatedBlock::Enter(unsigned high, unsigned low) {
  auto& self = *reinterpret_cast<EmulatedBlock*>((uint64_t{high} << 32) | low);
  const int lane = self.current_;
  (*self.program_)(EmulatedThread(self, lane));
  self.lanes_[lane].state = State::kDone;
}

void EmulatedBlock::Pause(int lane, State state) {
  ABSL_CHECK(program_ != nullptr) << "this program said that it uses no barriers";
  lanes_[lane].state = state;
  ABSL_CHECK(swapcontext(&lanes_[lane].context, &scheduler_) == 0);
}

EmulatedBlock::State EmulatedBlock::RunWarp(int first) {
  Lane* warp = &lanes_[first];
  while (true) {
    for (int i = 0; i < kWarpSize; ++i) {
      current_ = first + InTurn(i, kWarpSize);
      ABSL_CHECK(swapcontext(&scheduler_, &lanes_[current_].context) == 0);
    }
    for (int i = 1; i < kWarpSize; ++i) {
      ABSL_CHECK(warp[i].state == warp[0].state) << "a warp's threads took different paths";
    }
    if (warp[0].state != State::kAtWarpStep) return warp[0].state;
    const size_t size = warp[0].size;
    auto* all = static_cast<std::byte*>(warp[0].gathered);
    for (int i = 0; i < kWarpSize; ++i) std::memcpy(all + i * size, warp[i].offered, size);
    for (int i = 1; i < kWarpSize; ++i) std::memcpy(warp[i].gathered, all, kWarpSize * size);
  }
}

}  // namespace weft::testing
