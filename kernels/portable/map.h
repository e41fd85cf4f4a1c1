#pragma once

#include <algorithm>
#include <utility>

#include "weft/kernels/portable/group.h"
#include "weft/kernels/portable/layout.h"

// Element-wise maps over tensors with any strides.
namespace weft::kernels {

// Computes out = fn(in...), where the output is operand 0 of a Layout.
template <typename Fn, typename Out, typename... In>
struct MapBody {
  static constexpr int kOperands = 1 + sizeof...(In);
  static constexpr int kWidth = kPacketWidth<true, Out, In...>;

  Fn fn;
  void* data[kOperands];

  // Maps `count` elements of a line.
  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, const Offsets& at, const Offsets& strides,
                              int64_t count) const {
    Run(group, at, strides, count, std::index_sequence_for<In...>());
  }

  WEFT_INLINE Out operator()(int64_t /*column*/, In... in) const { return fn(in...); }

  template <typename Group, size_t... kIn>
  WEFT_INLINE void Run(const Group& group, const Offsets& at, const Offsets& strides, int64_t count,
                       std::index_sequence<kIn...>) const {
    // The compiler knows that the stores cannot change a local copy, and so keeps it in registers.
    const MapBody element = *this;
    MapLine(group, count, LineAt(static_cast<Out*>(data[0]) + at.of[0], strides.of[0]), element,
            LineAt(static_cast<const In*>(data[kIn + 1]) + at.of[kIn + 1], strides.of[kIn + 1])...);
  }
};

// The layout and memory of a map's tensors. The output comes first, and up to three inputs
// broadcast to its shape.
struct MapOperands {
  template <typename... Tensors>
  explicit MapOperands(const Tensors&... tensors)
      : layout(MakeLayout({&tensors...})), data{tensors.data()...} {}

  Layout layout;
  void* data[kMaxOperands];
};

// Computes out = fn(in...) for each element, where `Out` and `In` are the operands' element types.
template <typename Out, typename... In, typename Loops, typename Fn>
void LaunchMap(Loops& loops, const MapOperands& operands, const Fn& fn) {
  MapBody<Fn, Out, In...> body = {fn, {}};
  std::copy_n(operands.data, body.kOperands, body.data);
  loops.Map(operands.layout, body);
}

// Calls `fn` with `value` as a compile-time constant. Returns false, with no call, if the value
// does not lie between kFirst and kLast.
template <auto kFirst, auto kLast, typename Fn>
bool VisitEnum(decltype(kFirst) value, const Fn& fn) {
  using Enum = decltype(kFirst);
  if (value == kFirst) {
    fn(std::integral_constant<Enum, kFirst>());
    return true;
  }
  if constexpr (kFirst == kLast) {
    return false;
  } else {
    return VisitEnum<static_cast<Enum>(static_cast<int>(kFirst) + 1), kLast>(value, fn);
  }
}

}  // namespace weft::kernels
