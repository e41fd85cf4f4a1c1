#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace weft::kernels {

// Large blocks, cut from huge pages by best fit. Freed neighbours merge, so memory that one size
// gave up serves any other. Thread-safe. All blocks must be freed before it is destroyed.
class PageHeap {
 public:
  // Free memory goes back to the system when it exceeds both this and the memory in use.
  static constexpr int64_t kKeptBytes = int64_t{256} << 20;

  ~PageHeap() { Trim(0); }

  // `bytes` is a multiple of 64, and so is the address. Throws if there is no room.
  std::byte* Allocate(int64_t bytes);
  void Free(std::byte* block, int64_t bytes);

 private:
  void Grow(int64_t bytes);
  // Unmaps the largest free ranges until at most about `kept` free bytes are left.
  void Trim(int64_t kept);
  void AddFree(std::byte* start, int64_t bytes);
  void RemoveFree(std::byte* start, int64_t bytes);

  std::mutex mutex_;
  int64_t used_bytes_ = 0, free_bytes_ = 0;
  std::map<std::byte*, int64_t> free_by_address_;
  std::set<std::pair<int64_t, std::byte*>> free_by_size_;
};

}  // namespace weft::kernels
