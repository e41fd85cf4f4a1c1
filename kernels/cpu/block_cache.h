#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

namespace weft::kernels {

// Freed small blocks from posix_memalign, in one list per size class. Not thread-safe.
class BlockCache {
 public:
  static constexpr int64_t kLargestBlock = int64_t{64} << 10;
  static constexpr int64_t kKeptBytes = int64_t{16} << 20;

  BlockCache() = default;
  BlockCache(const BlockCache&) = delete;
  ~BlockCache() {
    for (Link* list : lists_) {
      while (list != nullptr) std::free(std::exchange(list, list->next));
    }
  }

  // The size of the class that holds `bytes`: a multiple of 64, with 8 classes to a doubling.
  static constexpr int64_t RoundUp(int64_t bytes) {
    return ((bytes - 1) | ((int64_t{1} << StepBits(bytes)) - 1)) + 1;
  }

  // A block of a class's size, or null.
  void* Take(int64_t size) {
    Link*& list = lists_[ClassOf(size)];
    if (list == nullptr) return nullptr;
    kept_bytes_ -= size;
    return std::exchange(list, list->next);
  }

  // Returns false, and leaves the block with the caller, if the cache is full.
  bool Keep(void* block, int64_t size) {
    if (kept_bytes_ + size > kKeptBytes) return false;
    kept_bytes_ += size;
    Link*& list = lists_[ClassOf(size)];
    list = new (block) Link{list};
    return true;
  }

 private:
  struct Link {
    Link* next;
  };

  static constexpr int StepBits(int64_t bytes) {
    // A branch costs the smallest ops less than counting bits does.
    if (bytes <= 1024) [[likely]] {
      return 6;
    }
    return static_cast<int>(std::bit_width(static_cast<uint64_t>(bytes - 1))) - 4;
  }
  static constexpr int64_t ClassOf(int64_t size) {
    return 8 * (StepBits(size) - 6) + ((size - 1) >> StepBits(size));
  }

  std::array<Link*, 64> lists_ = {};  // ClassOf(kLargestBlock) is the last.
  int64_t kept_bytes_ = 0;
};

}  // namespace weft::kernels
