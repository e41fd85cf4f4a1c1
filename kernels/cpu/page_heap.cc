#include "weft/kernels/cpu/page_heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/kernels/cpu/memory_limit.h"

namespace weft::kernels {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
// The heap doubles, in steps of at most this. Pages cost nothing until they are touched.
constexpr int64_t kLargestStep = int64_t{64} << 20;

std::byte* AlignDown(std::byte* address, int64_t alignment) {
  return address - reinterpret_cast<uintptr_t>(address) % alignment;
}

std::byte* AlignUp(std::byte* address, int64_t alignment) {
  return AlignDown(address + alignment - 1, alignment);
}

void Unmap(std::byte* begin, std::byte* end) {
  if (begin < end) munmap(begin, end - begin);
}

}  // namespace

std::byte* PageHeap::Allocate(int64_t bytes) {
  const std::lock_guard guard(mutex_);
  auto fit = free_by_size_.lower_bound({bytes, nullptr});
  if (fit == free_by_size_.end()) {
    Grow(bytes);
    fit = free_by_size_.lower_bound({bytes, nullptr});
  }
  const auto [size, start] = *fit;
  RemoveFree(start, size);
  // Mappings grow downwards, so what is left at the low end can merge with the next one.
  AddFree(start, size - bytes);
  used_bytes_ += bytes;
  return start + size - bytes;
}

void PageHeap::Free(std::byte* block, int64_t bytes) {
  const std::lock_guard guard(mutex_);
  AddFree(block, bytes);
  used_bytes_ -= bytes;
  Trim(std::max(kKeptBytes, used_bytes_));
}

void PageHeap::Grow(int64_t bytes) {
  const auto no_room = [&](std::string_view why) {
    FailRun("out of memory: cannot allocate {} on the CPU: {}", internal::FormatBytes(bytes), why);
  };
  const int64_t wanted = std::max(bytes, std::min(used_bytes_ + free_bytes_, kLargestStep));
  const int64_t size = (wanted + kHugePage - 1) / kHugePage * kHugePage;
  if (size >= kLargestStep) {
    const int64_t limit = MemoryLimit();
    const auto held = [&] { return std::max(used_bytes_, ResidentBytes()); };
    if (bytes > limit - held()) Trim(0);
    if (bytes > limit - held()) {
      no_room(fmt::format("this process can hold {} and holds {}", internal::FormatBytes(limit),
                          internal::FormatBytes(held())));
    }
  }
  void* mapping =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) no_room("the system refused");
  auto* const begin = static_cast<std::byte*>(mapping);
  std::byte* const start = AlignDown(begin + kHugePage, kHugePage);
  Unmap(begin, start);
  Unmap(start + size, begin + size + kHugePage);
  // A huge page is resident as a whole, which would dwarf the tensors of each of many small ranks.
  if (size > kHugePage) madvise(start, size, MADV_HUGEPAGE);  // Only a hint, so it may fail.
  AddFree(start, size);
}

void PageHeap::Trim(int64_t kept) {
  while (free_bytes_ > kept) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const auto [size, start] = *free_by_size_.rbegin();
    std::byte* const begin = AlignUp(start, page);
    // Giving back a step more than the excess spares the next few calls.
    std::byte* const end =
        AlignDown(start + std::min(size, free_bytes_ - kept + kLargestStep), page);
    if (begin >= end) return;
    RemoveFree(start, size);
    Unmap(begin, end);
    AddFree(start, begin - start);
    AddFree(end, start + size - end);
  }
}

void PageHeap::AddFree(std::byte* start, int64_t bytes) {
  if (bytes == 0) return;
  if (const auto next = free_by_address_.find(start + bytes); next != free_by_address_.end()) {
    bytes += next->second;
    RemoveFree(next->first, next->second);
  }
  if (const auto next = free_by_address_.lower_bound(start); next != free_by_address_.begin()) {
    const auto [previous, size] = *std::prev(next);
    if (previous + size == start) {
      RemoveFree(previous, size);
      start = previous;
      bytes += size;
    }
  }
  free_by_address_.emplace(start, bytes);
  free_by_size_.emplace(bytes, start);
  free_bytes_ += bytes;
}

void PageHeap::RemoveFree(std::byte* start, int64_t bytes) {
  free_by_address_.erase(start);
  free_by_size_.erase({bytes, start});
  free_bytes_ -= bytes;
}

}  // namespace weft::kernels
