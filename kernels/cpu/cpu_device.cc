#include <absl/base/config.h>

#include <cstdlib>
#include <cstring>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/kernels/cpu/block_cache.h"
#include "weft/kernels/cpu/cpu.h"
#include "weft/kernels/cpu/memory_limit.h"
#include "weft/kernels/cpu/page_heap.h"
#include "weft/kernels/host_device.h"

namespace weft {
namespace internal {
namespace {

using kernels::BlockCache;
using kernels::MemoryLimit;
using kernels::PageHeap;

// A sanitizer only sees misuse of memory that comes from malloc and goes back there.
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr bool kCaching = false;
#else
constexpr bool kCaching = true;
#endif

constexpr int64_t kAlignment = 64;
constexpr int kMostThreads = 1024;

class CpuDevice final : public HostDevice {
 public:
  explicit CpuDevice(int threads) : cpu_(threads) {}

  DeviceKind kind() const override { return DeviceKind::kCpu; }
  void Run(const KernelCall& call) override { cpu_.Run(call); }

  Storage* Allocate(int64_t bytes) override {
    const int64_t size = BlockSize(bytes);
    auto held = Lock();
    void* block = size <= BlockCache::kLargestBlock && kCaching ? cache_.Take(size) : nullptr;
    if (block == nullptr) {
      held.unlock();
      block = NewBlock(size);
      held.lock();
    }
    Hold(bytes, std::move(held));
    std::byte* data = static_cast<std::byte*>(block) + kAlignment;
    return new (block) Header{{.release = Release, .device = this, .data = data}, this, bytes};
  }

  void Upload(const void* host, void* device, int64_t bytes) override {
    if (bytes > 0) std::memmove(device, host, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    if (bytes > 0) std::memmove(host, device, bytes);
  }

 private:
  // The first kAlignment bytes of a block. The data follows.
  struct Header : Storage {
    CpuDevice* owner;  // `device` may be a decorator.
    int64_t bytes;
  };
  static_assert(sizeof(Header) <= kAlignment);

  static int64_t BlockSize(int64_t bytes) {
    const int64_t size = kAlignment + bytes;
    if (!kCaching) return size;
    return size <= BlockCache::kLargestBlock ? BlockCache::RoundUp(size)
                                             : (size + kAlignment - 1) & -kAlignment;
  }

  static bool FromHeap(int64_t size) { return kCaching && size > BlockCache::kLargestBlock; }

  void* NewBlock(int64_t size) {
    if (FromHeap(size)) return heap_.Allocate(size);
    void* block = nullptr;
    const bool too_large = size > PageHeap::kKeptBytes && size > MemoryLimit();
    if (too_large || posix_memalign(&block, kAlignment, size) != 0) {
      FailRun("out of memory: cannot allocate {} on the CPU", FormatBytes(size));
    }
    return block;
  }

  static void Release(Storage* storage) {
    auto* header = static_cast<Header*>(storage);
    CpuDevice* const self = header->owner;
    const int64_t bytes = header->bytes, size = BlockSize(bytes);
    if (FromHeap(size)) self->heap_.Free(reinterpret_cast<std::byte*>(header), size);
    auto held = self->Lock();
    const bool placed = FromHeap(size) || (kCaching && self->cache_.Keep(header, size));
    self->Drop(bytes, std::move(held));
    if (!placed) std::free(header);
  }

  BlockCache cache_;  // Lock() guards it.
  PageHeap heap_;
  kernels::Cpu cpu_;
};

}  // namespace
}  // namespace internal

std::shared_ptr<Device> MakeCpuDevice(int threads) {
  if (threads < 1 || threads > internal::kMostThreads) {
    Fail("a CPU device needs from 1 to {} threads, not {}", internal::kMostThreads, threads);
  }
  return internal::HostDevice::Share(std::make_unique<internal::CpuDevice>(threads));
}

}  // namespace weft
