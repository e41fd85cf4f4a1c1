#pragma once

#include <span>
#include <vector>

#include "weft/kernels/builtin/chunks.h"
#include "weft/kernels/kernel.h"

namespace weft::kernels {

template <typename T>
struct CombineChunk {
  ReduceFn fn;
  const void* const* parts;
  int part_count;
  T* out;
  int64_t elements;

  template <typename Group>
  WEFT_INLINE void operator()(const Group& group, int64_t chunk) const {
    using W = Wide<T>;
    constexpr int kWidth = kPacketWidth<Group::kVectors, W>;
    const int64_t start = chunk * kChunk;
    const auto widen = [](int64_t, T x) { return Widen(x); };
    const auto round = [](int64_t, W x) { return Round<T>(x); };
    const auto join = [&](int64_t, W a, T next) {
      const W b = Widen(next);
      return fn == ReduceFn::kSum   ? Plus(a, b)
             : fn == ReduceFn::kMax ? Larger(a, b)
                                    : Smaller(a, b);
    };
    ForEachPacket<kWidth>(group, Least(elements - start, kChunk), [&](int64_t at, int count) {
      const auto load = [&](int part) {
        return Load<kWidth>(LineAt(static_cast<const T*>(parts[part]) + start), at, count);
      };
      auto result = MapPacket<W, kWidth>(at, widen, load(0));
      for (int part = 1; part < part_count; ++part) {
        result = MapPacket<W, kWidth>(at, join, result, load(part));
      }
      Store(MapPacket<T, kWidth>(at, round, result), LineAt(out + start), at, count);
    });
  }
};

// Computes out = parts[0] fn parts[1] fn ..., from the left, where `fn` is kSum, kMax or kMin. It
// takes any dtype. `out` may be one of the parts, and a part may belong to another Device whose
// memory this one can read.
struct Combine {
  static constexpr std::string_view kName = "combine";

  ReduceFn fn;
  std::span<const Tensor> parts;
  const Tensor& out;

  Cost cost() const {
    return {.dtype = out.dtype(), .bytes = (std::ssize(parts) + 1) * out.bytes()};
  }

  template <typename Loops>
  void Portable(Loops& loops) const {
    if (out.elements() == 0) return;
    std::vector<const void*> pointers;
    pointers.reserve(parts.size());
    for (const Tensor& part : parts) {
      loops.Reach(part);
      pointers.push_back(part.data());
    }
    loops.Reach(out);
    const auto table = loops.Table(pointers);
    VisitDType(out.dtype(), [&]<typename T>(T) {
      loops.Rows(CeilDiv(out.elements(), kChunk), kChunk,
                 CombineChunk<T>{fn, table.get(), static_cast<int>(parts.size()), out.data<T>(),
                                 out.elements()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(out.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
