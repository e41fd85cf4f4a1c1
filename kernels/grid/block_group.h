#pragma once

#include "weft/kernels/portable/element.h"

// A Thread is what one thread of a GPU knows and can do:
//
//   lane(), lanes()        its number in its block, and the block's size: whole warps
//   block(), blocks()      its block's number, and how many there are
//   Sync()                 the block's barrier
//   WarpReduce(x, fn)      the reduction over its warp, in the warp's first thread
//   WarpSum(x)             the sum over its warp, up to and including itself
//   slots<T>()             kMaxWarps values that the block shares
//   memory()               the block's fast memory
namespace weft::kernels {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxWarps = 16;
inline constexpr int kSlotBytes = 16;

// A block as a group (portable/group.h). Each call ends with the slots free for the next.
template <typename Thread>
struct BlockGroup {
  static constexpr bool kVectors = true;

  const Thread& thread;

  template <typename I, typename Fn>
  WEFT_INLINE void ForEach(I n, const Fn& fn) const {
    for (I i = thread.lane(); i < n; i += thread.lanes()) fn(i);
  }

  template <typename Reducer, typename Fn>
  WEFT_INLINE typename Reducer::State Fold(int64_t n, const Reducer& reducer, const Fn& fn) const {
    using State = typename Reducer::State;
    static_assert(sizeof(State) <= kSlotBytes);
    State state = reducer.Identity();
    ForEach(n, [&](int64_t i) { state = reducer(state, fn(i)); });
    state = thread.WarpReduce(state, reducer);
    State* slots = thread.template slots<State>();
    if (thread.lane() % kWarpSize == 0) slots[thread.lane() / kWarpSize] = state;
    Sync();
    state = slots[0];
    for (int warp = 1; warp < thread.lanes() / kWarpSize; ++warp) {
      state = reducer(state, slots[warp]);
    }
    Sync();
    return state;
  }

  template <typename Load, typename Store>
  WEFT_INLINE void Scan(int64_t n, const Load& load, const Store& store) const {
    using Sum = decltype(load(n));
    Sum* slots = thread.template slots<Sum>();
    const int own_warp = thread.lane() / kWarpSize;
    Sum total = 0;
    for (int64_t first = 0; first < n; first += thread.lanes()) {
      const int64_t i = first + thread.lane();
      const Sum within_warp = thread.WarpSum(i < n ? load(i) : Sum{0});
      if (thread.lane() % kWarpSize == kWarpSize - 1) slots[own_warp] = within_warp;
      Sync();
      for (int warp = 0; warp < thread.lanes() / kWarpSize; ++warp) {
        if (warp == own_warp && i < n) store(i, total + within_warp);
        total += slots[warp];
      }
      Sync();
    }
  }

  WEFT_INLINE void Sync() const { thread.Sync(); }
};

}  // namespace weft::kernels
