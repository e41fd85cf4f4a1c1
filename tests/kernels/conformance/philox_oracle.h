#pragma once

#include <array>
#include <cstdint>

namespace weft::testing {

// The word at `position` of a random stream, from the definition of Philox4x32-10. The
// low bits of an f64 come from the block whose `third` counter word is 1.
inline uint32_t PhiloxWord(uint64_t key, uint64_t position, uint64_t third = 0) {
  std::array<uint64_t, 4> c = {(position >> 2) & 0xffffffff, position >> 34, third, 0};
  for (uint64_t round = 0; round < 10; ++round) {
    const uint64_t key0 = (key + round * 0x9e3779b9) & 0xffffffff;
    const uint64_t key1 = ((key >> 32) + round * 0xbb67ae85) & 0xffffffff;
    const uint64_t left = c[2] * 0xcd9e8d57;
    const uint64_t right = c[0] * 0xd2511f53;
    c = {(left >> 32) ^ c[1] ^ key0, left & 0xffffffff, (right >> 32) ^ c[3] ^ key1,
         right & 0xffffffff};
  }
  return static_cast<uint32_t>(c[position & 3]);
}

// What dropout multiplies the element at `position` by.
inline double DropoutFactor(double p, uint64_t key, uint64_t position) {
  return (PhiloxWord(key, position) + 1.0) / 0x1p32 <= p ? 0 : 1 / (1 - p);
}

}  // namespace weft::testing
