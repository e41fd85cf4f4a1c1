#pragma once

#include <cmath>
#include <numbers>

#include "weft/kernels/portable/element.h"

// Random numbers. Position p of the stream `key` is word p % 4 of the Philox4x32-10 block whose
// counter is {low(p / 4), high(p / 4), 0, 0} and whose key is {low(key), high(key)}.
namespace weft::kernels {

inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53U;
inline constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57U;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9U;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85U;

struct PhiloxBlock {
  uint32_t w0, w1, w2, w3;

  WEFT_INLINE uint32_t operator[](int i) const {
    return i < 2 ? (i == 0 ? w0 : w1) : (i == 2 ? w2 : w3);
  }
};

WEFT_INLINE PhiloxBlock Philox(PhiloxBlock counter, uint64_t key) {
  auto key0 = static_cast<uint32_t>(key);
  auto key1 = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t a = uint64_t{kPhiloxMultiplier0} * counter.w0;
    const uint64_t b = uint64_t{kPhiloxMultiplier1} * counter.w2;
    counter = {static_cast<uint32_t>(b >> 32) ^ counter.w1 ^ key0, static_cast<uint32_t>(b),
               static_cast<uint32_t>(a >> 32) ^ counter.w3 ^ key1, static_cast<uint32_t>(a)};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return counter;
}

// Dropout zeroes an element whose word is below this.
inline uint64_t DropoutThreshold(double p) { return static_cast<uint64_t>(p * 0x1p32); }

// Reads one stream at any positions, and remembers the last block.
class PhiloxStream {
 public:
  WEFT_INLINE explicit PhiloxStream(uint64_t key) : key_(key) {}

  WEFT_INLINE uint32_t Word(uint64_t position) {
    if (position / 4 != number_) {
      number_ = position / 4;
      block_ = Block(0);
    }
    return block_[static_cast<int>(position % 4)];
  }

  // Returns a number in [0, 1). A float has the word's top 24 bits. A double has all 32, and then
  // the top 21 of the same word of the block whose third counter word is 1.
  template <typename W>
  WEFT_INLINE W Uniform(uint64_t position) {
    const uint32_t word = Word(position);
    if constexpr (std::is_same_v<W, float>) {
      return static_cast<float>(word >> 8) * 0x1p-24F;
    } else {
      const uint32_t low = Block(1)[static_cast<int>(position % 4)];
      return static_cast<double>((uint64_t{word} << 21) | (low >> 11)) * 0x1p-53;
    }
  }

  // Box and Muller's transform: positions 2n and 2n + 1 share a radius and an angle.
  template <typename W>
  WEFT_INLINE W Normal(uint64_t position) {
    const W radius = std::sqrt(-2 * std::log(1 - Uniform<W>(position & ~uint64_t{1})));
    const W angle = static_cast<W>(2 * std::numbers::pi) * Uniform<W>(position | 1);
    return radius * (position % 2 == 0 ? std::cos(angle) : std::sin(angle));
  }

 private:
  WEFT_INLINE PhiloxBlock Block(uint32_t third) const {
    return Philox({static_cast<uint32_t>(number_), static_cast<uint32_t>(number_ >> 32), third, 0},
                  key_);
  }

  uint64_t key_;
  uint64_t number_ = ~uint64_t{0};
  PhiloxBlock block_ = {};
};

}  // namespace weft::kernels
