#include <algorithm>
#include <cmath>

#include "philox_oracle.h"
#include "rig.h"
#include "weft/kernels/builtin/iota.h"
#include "weft/kernels/builtin/random.h"
#include "weft/kernels/builtin/rotary.h"
#include "weft/kernels/builtin/tril.h"
#include "weft/kernels/portable/philox.h"

namespace weft::testing {
namespace {

using kernels::Distribution;
using kernels::RandomPlace;

constexpr uint64_t kKey = 0x0123456789abcdef;

TEST_CASE("Philox gives the known answers that Random123 publishes") {
  const auto words = [](kernels::PhiloxBlock counter, uint64_t key) {
    const kernels::PhiloxBlock block = kernels::Philox(counter, key);
    return std::vector{block[0], block[1], block[2], block[3]};
  };
  using Words = std::vector<uint32_t>;
  CHECK(words({0, 0, 0, 0}, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words({~0U, ~0U, ~0U, ~0U}, ~uint64_t{0}) ==
        Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(words({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822) ==
        Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
  CHECK(PhiloxWord(0, 3) == 0x9b00dbd8);
}

TEST_CASE("uniform numbers and dropout masks are the Philox words at their positions") {
  Rig rig = Rig::Each();
  // The first position carries into the counter's second word along the way.
  const RandomPlace place = {kKey, (int64_t{1} << 34) - 1001, {1000, 1}};
  const auto position = [&](int64_t i) { return place.first + i / 67 * 1000 + i % 67; };
  const Tensor uniform = rig.Out({3, 67}, DType::kF32);
  rig.Run(kernels::Random{Distribution::kUniform, place, uniform});
  rig.ExpectExactly(uniform, Tabulate(201, [&](int64_t i) {
                      return (PhiloxWord(kKey, position(i)) >> 8) * 0x1p-24;
                    }));
  for (const DType dtype : kFloats) {
    for (const double p : {0.0, 0.3, 1.0}) {
      const Input x = rig.Random({3, 67}, dtype);
      const Tensor out = rig.Out({3, 67}, dtype);
      rig.Run(kernels::Dropout{x, p, place, out});
      rig.Expect(out, Tabulate(201, [&](int64_t i) {
                   return x[i] * DropoutFactor(p, kKey, position(i));
                 }));
    }
  }
}

TEST_CASE("a shard draws exactly its part of the whole") {
  Rig rig = Rig::Each();
  const Box boxes[] = {{{1, 3}, {4, 37}}, {{0, 5}, {6, 1}}, {{2, 0}, {0, 41}}, {{5, 40}, {1, 1}}};
  for (const DType dtype : kFloats) {
    for (const Distribution distribution : {Distribution::kUniform, Distribution::kNormal}) {
      const Tensor whole = rig.Out({6, 41}, dtype);
      rig.Run(kernels::Random{distribution, {kKey, 0, {41, 1}}, whole});
      for (const Box& box : boxes) {
        const Tensor shard = rig.Out(box.shape, dtype);
        rig.Run(kernels::Random{
            distribution, {kKey, box.offset[0] * 41 + box.offset[1], {41, 1}}, shard});
        rig.ExpectExactly(shard, rig.Read(whole.Narrow(box)));
      }
    }
  }
}

TEST_CASE("random numbers follow their distributions, and uniform ones never round to 1") {
  Rig rig = Rig::Each();
  constexpr int kCount = 8000;
  for (const DType dtype : kFloats) {
    CAPTURE(dtype);
    const Tensor out = rig.Out({kCount}, dtype);
    for (const bool normal : {false, true}) {
      rig.Run(kernels::Random{
          normal ? Distribution::kNormal : Distribution::kUniform, {kKey, 0, {1}}, out});
      const Values values = rig.Read(out);
      if (!normal) CHECK(std::ranges::all_of(values, [](double v) { return v >= 0 && v < 1; }));
      for (const double level : {-2.0, -0.5, 0.1, 0.5, 0.9, 2.0}) {
        const double share = normal ? std::erfc(-level / std::sqrt(2.0)) / 2 : level;
        const double below = std::ranges::count_if(values, [&](double v) { return v < level; });
        // Kolmogorov and Smirnov's bound at 0.1%.
        CHECK(std::abs(below / kCount - std::clamp(share, 0.0, 1.0)) < 1.95 / std::sqrt(kCount));
      }
    }
  }
}

TEST_CASE("iota counts from a shard's first position") {
  Rig rig = Rig::Each();
  for (const DType dtype : kNumbers) {
    for (const int64_t n : {0, 1, 1031}) {
      const Tensor out = rig.Out({n}, dtype);
      rig.Run(kernels::Iota{5, -3, 7, out});
      rig.ExpectExactly(out, Tabulate(n, [](int64_t i) { return -16 - 3 * i; }));
      rig.Run(kernels::Iota{1, 0.25, 2, out});
      rig.ExpectExactly(out, Tabulate(n, [](int64_t i) { return 1.5 + 0.25 * i; }));
    }
  }
}

TEST_CASE("tril keeps what is on or below a diagonal") {
  Rig rig = Rig::Each();
  for (const DType dtype : kAllDTypes) {
    for (const int64_t diagonal : {-9, -1, 0, 11, 99}) {
      const int64_t rows = diagonal == 99 ? 0 : 5;
      const Input x = rig.Random({2, rows, 19}, dtype);
      const Tensor out = rig.Out(x.shape(), dtype);
      rig.Run(kernels::Tril{x, diagonal, out});
      rig.ExpectExactly(out, Tabulate(x.elements(), [&](int64_t i) {
                          return i % 19 <= i / 19 % 5 + diagonal ? x[i] : 0;
                        }));
    }
  }
}

TEST_CASE("rotary turns each pair by its position's angle") {
  Rig rig = Rig::Each();
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{2, 3, 0, 4}, Shape{1, 1, 1, 2}, Shape{2, 5, 3, 74}}) {
      const int64_t half = shape[3] / 2;
      const Input x = rig.Random(shape, dtype);
      const Input frequencies = rig.Random({half}, Widened(dtype), 0, 1);
      for (const bool inverse : {false, true}) {
        const Tensor out = rig.Out(shape, dtype);
        rig.Run(kernels::Rotary{x, frequencies, 4, inverse, out});
        const auto turned = [&](int64_t i) {
          const int64_t position = 4 + i / (shape[2] * shape[3]) % shape[1];
          const double angle = (inverse ? -1 : 1) * position * frequencies[i % half];
          const double partner = i % shape[3] < half ? -x[i + half] : x[i - half];
          return x[i] * std::cos(angle) + partner * std::sin(angle);
        };
        rig.Expect(out, Tabulate(x.elements(), turned), 4);
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing
