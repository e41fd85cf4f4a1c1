#pragma once

#include "weft/kernels/kernel.h"

namespace weft::kernels {

// Calls draw(stream, position, element) for a few neighbouring elements, which mostly share one
// Philox block.
template <typename Draw>
struct DrawPiece {
  Pieces pieces;
  uint64_t key;
  int64_t first;
  Draw draw;

  WEFT_INLINE void operator()(int64_t number) const {
    const Pieces::Piece piece = pieces.Get<2>(number);
    PhiloxStream stream(key);
    for (int64_t i = 0; i < piece.count; ++i) {
      draw(stream, first + piece.at.of[1] + i * pieces.layout.strides[0].of[1], piece.at.of[0] + i);
    }
  }
};

template <typename Loops, typename Draw>
void LaunchDraws(Loops& loops, const Shape& shape, const RandomPlace& place, const Draw& draw) {
  const Pieces pieces(MakeLayout(shape, place.strides), 4);
  loops.ForEach(pieces.count, 32, DrawPiece<Draw>{pieces, place.key, place.first, draw});
}

template <typename T>
struct SampleElement {
  Distribution distribution;
  T* out;

  WEFT_INLINE void operator()(PhiloxStream& stream, int64_t position, int64_t element) const {
    if (distribution == Distribution::kNormal) {
      out[element] = Round<T>(stream.Normal<Wide<T>>(position));
      return;
    }
    T value = Round<T>(stream.Uniform<Wide<T>>(position));
    if constexpr (kIsHalf<T>) {
      if (Widen(value) == 1) --value.bits;
    }
    out[element] = value;
  }
};

// Fills `out` with the random numbers at its place in a stream.
struct Random {
  static constexpr std::string_view kName = "random";

  Distribution distribution;
  const RandomPlace& place;
  const Tensor& out;

  Cost cost() const { return OnePassOver(out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(out.dtype(), [&]<typename T>(T) {
      LaunchDraws(loops, out.shape(), place, SampleElement<T>{distribution, out.data<T>()});
    });
  }

  bool fast_on_cpu() const {
    return distribution == Distribution::kNormal ? ComputesInF32(out.dtype())
                                                 : out.dtype() == DType::kF32;
  }
  void RunOnCpu(Cpu& cpu) const;
};

template <typename T>
struct DropElement {
  uint64_t threshold;
  Wide<T> scale;
  const T* x;
  T* out;

  WEFT_INLINE void operator()(PhiloxStream& stream, int64_t position, int64_t element) const {
    out[element] = Round<T>(stream.Word(position) < threshold ? 0 : Widen(x[element]) * scale);
  }
};

// Zeroes each element with probability p, from 0 to 1, and divides the others by 1 - p. Which
// elements are zeroed does not depend on the dtype.
struct Dropout {
  static constexpr std::string_view kName = "dropout";

  const Tensor& x;
  double p;
  const RandomPlace& place;
  const Tensor& out;

  Cost cost() const { return OnePassOver(x, out); }

  template <typename Loops>
  void Portable(Loops& loops) const {
    VisitFloat(out.dtype(), [&]<typename T>(T) {
      const auto scale = static_cast<Wide<T>>(p < 1 ? 1 / (1 - p) : 0);
      LaunchDraws(loops, out.shape(), place,
                  DropElement<T>{DropoutThreshold(p), scale, x.data<T>(), out.data<T>()});
    });
  }

  bool fast_on_cpu() const { return ComputesInF32(out.dtype()); }
  void RunOnCpu(Cpu& cpu) const;
};

}  // namespace weft::kernels
