#include "weft/base/error.h"
#include "weft/kernels/host_device.h"

namespace weft {
namespace internal {
namespace {

class MetaDevice final : public HostDevice {
 public:
  DeviceKind kind() const override { return DeviceKind::kMeta; }
  void Run(const KernelCall&) override {}

  Storage* Allocate(int64_t bytes) override {
    auto* block = new Block{{.release = Release, .device = this}, this, bytes};
    Hold(bytes, Lock());
    return block;
  }

  void Upload(const void*, void*, int64_t) override {}
  void Download(const void*, void*, int64_t) override {
    Fail("cannot read a tensor on the meta device: a dry run has shapes but no values");
  }

 private:
  struct Block : Storage {
    MetaDevice* owner;  // `device` may be a decorator.
    int64_t bytes;
  };

  static void Release(Storage* storage) {
    const std::unique_ptr<Block> block(static_cast<Block*>(storage));
    block->owner->Drop(block->bytes, block->owner->Lock());
  }
};

}  // namespace
}  // namespace internal

std::shared_ptr<Device> MakeMetaDevice() {
  return internal::HostDevice::Share(std::make_unique<internal::MetaDevice>());
}

}  // namespace weft
