#pragma once

#include <algorithm>

#include "weft/kernels/portable/element.h"

// A group is the threads that share one row: a single thread on the host, a block on a GPU. All of
// them run a kernel's body, with the same values, and divide the work only inside these calls:
//
//   ForEach(n, fn)         calls fn(i) for each i below n, in any order
//   Fold(n, reducer, fn)   gives every thread the reduction of the fn(i)
//   Scan(n, load, store)   calls store(i, load(0) + ... + load(i))
//   Sync()                 makes what one ForEach wrote visible to the next
//   kVectors               whether a thread should move 16 bytes at a time
namespace weft::kernels {

struct SerialGroup {
  static constexpr bool kVectors = false;

  template <typename I, typename Fn>
  WEFT_INLINE void ForEach(I n, const Fn& fn) const {
    for (I i = 0; i < n; ++i) fn(i);
  }

  // It adds in three levels, so that rounding errors do not pile up along a long row.
  template <typename Reducer, typename Fn>
  WEFT_INLINE typename Reducer::State Fold(int64_t n, const Reducer& reducer, const Fn& fn) const {
    constexpr int64_t kFan = 64;
    auto total = reducer.Identity();
    for (int64_t i = 0; i < n;) {
      auto middle = reducer.Identity();
      for (const int64_t middle_end = Least(i + kFan * kFan, n); i < middle_end;) {
        auto leaf = reducer.Identity();
        for (const int64_t end = Least(i + kFan, n); i < end; ++i) leaf = reducer(leaf, fn(i));
        middle = reducer(middle, leaf);
      }
      total = reducer(total, middle);
    }
    return total;
  }

  template <typename Load, typename Store>
  WEFT_INLINE void Scan(int64_t n, const Load& load, const Store& store) const {
    decltype(load(n)) sum = 0;
    for (int64_t i = 0; i < n; ++i) store(i, sum += load(i));
  }

  WEFT_INLINE void Sync() const {}
};

// Gives each row of `body` to one thread, for rows that are short or strided.
template <typename Body>
struct RowPerThread {
  Body body;
  WEFT_INLINE void operator()(int64_t row) const { body(SerialGroup{}, row); }
};

// Has one of the group's threads call `fn`.
template <typename Group, typename Fn>
WEFT_INLINE void Once(const Group& group, const Fn& fn) {
  group.ForEach(1, [&](int) { fn(); });
}

// Evenly spaced elements.
template <typename T>
struct Line {
  T* data;
  int64_t stride = 1;
};
template <typename T>
WEFT_INLINE Line<T> LineAt(T* data, int64_t stride = 1) {
  return {data, stride};
}

// Neighbouring elements that move in one instruction.
template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Packet {
  T values[kWidth];
};

template <bool kVectors, typename... T>
inline constexpr int kPacketWidth = kVectors ? 16 / std::max({size_t{2}, sizeof(T)...}) : 1;

template <int kWidth, typename T>
WEFT_INLINE bool IsWholePacket(const T* first, int64_t stride, int count) {
  return kWidth > 1 && count == kWidth && stride == 1 &&
         reinterpret_cast<uintptr_t>(first) % (sizeof(T) * kWidth) == 0;
}

// Returns elements [first, first + count) of a line, padded with zeros.
template <int kWidth, typename T>
WEFT_INLINE Packet<std::remove_const_t<T>, kWidth> Load(Line<T> line, int64_t first, int count) {
  using Result = Packet<std::remove_const_t<T>, kWidth>;
  const T* from = line.data + first * line.stride;
  if (IsWholePacket<kWidth>(from, line.stride, count)) {
    return *reinterpret_cast<const Result*>(from);
  }
  Result packet = {};
  WEFT_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    if (i < count) packet.values[i] = from[i * line.stride];
  }
  return packet;
}

template <int kWidth, typename T>
WEFT_INLINE void Store(const Packet<T, kWidth>& packet, Line<T> line, int64_t first, int count) {
  T* to = line.data + first * line.stride;
  if (IsWholePacket<kWidth>(to, line.stride, count)) {
    *reinterpret_cast<Packet<T, kWidth>*>(to) = packet;
    return;
  }
  WEFT_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    if (i < count) to[i * line.stride] = packet.values[i];
  }
}

// Returns how many of a line's n elements are in the packet that starts at `first`.
template <int kWidth>
WEFT_INLINE int PacketCount(int64_t first, int64_t n) {
  return kWidth == 1 ? 1 : static_cast<int>(Least(n - first, kWidth));
}

// Calls fn(first, count) for each packet of a line of n elements.
template <int kWidth, typename Group, typename Fn>
WEFT_INLINE void ForEachPacket(const Group& group, int64_t n, const Fn& fn) {
  group.ForEach(CeilDiv(n, kWidth), [&](int64_t packet) {
    fn(packet * kWidth, PacketCount<kWidth>(packet * kWidth, n));
  });
}

template <typename Out, int kWidth, typename Fn, typename... In>
WEFT_INLINE Packet<Out, kWidth> MapPacket(int64_t first, const Fn& fn,
                                          const Packet<In, kWidth>&... in) {
  Packet<Out, kWidth> out;
  WEFT_UNROLL
  for (int i = 0; i < kWidth; ++i) out.values[i] = fn(first + i, in.values[i]...);
  return out;
}

// Sets out[i] = fn(i, in[i]...). `fn` may also be called past the end, on zeros.
template <typename Group, typename Out, typename Fn, typename... In>
WEFT_INLINE void MapLine(const Group& group, int64_t n, Line<Out> out, const Fn& fn,
                         Line<In>... in) {
  if constexpr (Group::kVectors) {
    constexpr int kWidth = kPacketWidth<true, Out, In...>;
    ForEachPacket<kWidth>(group, n, [&](int64_t first, int count) {
      Store(MapPacket<Out, kWidth>(first, fn, Load<kWidth>(in, first, count)...), out, first,
            count);
    });
  } else {
    for (int64_t i = 0; i < n; ++i) out.data[i * out.stride] = fn(i, in.data[i * in.stride]...);
  }
}

template <int kWidth, typename Reducer, typename Fn, typename... In>
WEFT_INLINE typename Reducer::State FoldPacket(int64_t first, int count, const Reducer& reducer,
                                               const Fn& fn, const Packet<In, kWidth>&... in) {
  typename Reducer::State state = fn(first, in.values[0]...);
  WEFT_UNROLL
  for (int i = 1; i < kWidth; ++i) {
    if (i < count) state = reducer(state, fn(first + i, in.values[i]...));
  }
  return state;
}

// Gives every thread of the group the reduction of fn(i, in[i]...).
template <typename Group, typename Reducer, typename Fn, typename... In>
WEFT_INLINE typename Reducer::State FoldLine(const Group& group, int64_t n, const Reducer& reducer,
                                             const Fn& fn, Line<In>... in) {
  if constexpr (Group::kVectors) {
    constexpr int kWidth = kPacketWidth<true, In...>;
    return group.Fold(CeilDiv(n, kWidth), reducer, [&](int64_t packet) {
      const int64_t first = packet * kWidth;
      const int count = PacketCount<kWidth>(first, n);
      return FoldPacket<kWidth>(first, count, reducer, fn, Load<kWidth>(in, first, count)...);
    });
  } else {
    return group.Fold(n, reducer, [&](int64_t i) { return fn(i, in.data[i * in.stride]...); });
  }
}

}  // namespace weft::kernels
