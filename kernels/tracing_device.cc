#include "weft/kernels/tracing_device.h"

#include <absl/cleanup/cleanup.h>

namespace weft::internal {
namespace {

class Decorator final : public TracingDevice, public std::enable_shared_from_this<Decorator> {
 public:
  Decorator(std::shared_ptr<Device> inner, Tracer& tracer)
      : inner_(std::move(inner)), tracer_(&tracer) {
    tracer.Watch(*inner_);
  }

  Device& inner() override { return *inner_; }
  void Detach() override { tracer_ = nullptr; }

  void Run(const KernelCall& call) override {
    if (tracer_ == nullptr) return inner_->Run(call);
    const kernels::Cost cost = call.cost();
    TraceEvent event = {.dtype = cost.dtype,
                        .rate = cost.rate,
                        .gpu_body = call.gpu_body(),
                        .name = tracer_->Intern(call.name()),
                        .flops = cost.flops,
                        .bytes = cost.bytes,
                        .start = tracer_->Now()};
    // A kernel that throws is recorded too, so that the trace of a failed run ends with it.
    const absl::Cleanup record = [&] {
      event.end = tracer_->Now();
      tracer_->Add(event);
    };
    inner_->Run(call);
  }

  // A tensor finds its device through its storage, so the storage must name this wrapper.
  Storage* Allocate(int64_t bytes) override {
    Storage* block = AllocateStorage(*inner_, bytes);
    if (tracer_ != nullptr) {
      tracer_->Add({.kind = TraceEvent::Kind::kMemory,
                    .bytes = tracer_->LiveBytes(),
                    .start = tracer_->Now()});
    }
    return new Holder{
        {.release = Release, .device = this, .data = block->data}, block, shared_from_this()};
  }

  DeviceKind kind() const override { return inner_->kind(); }
  int ordinal() const override { return inner_->ordinal(); }
  MemoryStats memory() const override { return inner_->memory(); }
  void ResetPeak() override { inner_->ResetPeak(); }
  void Upload(const void* host, void* device, int64_t bytes) override {
    inner_->Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    inner_->Download(device, host, bytes);
  }
  Event Record(Stream stream) override { return inner_->Record(stream); }
  void WaitOn(Stream stream, const Event& event) override { inner_->WaitOn(stream, event); }
  bool Reached(const Event& event) override { return inner_->Reached(event); }
  void* native(Stream stream) override { return inner_->native(stream); }
  void Synchronize() override { inner_->Synchronize(); }
  void SetWatchdog(std::function<void(double)> poll) override {
    inner_->SetWatchdog(std::move(poll));
  }

 private:
  struct Holder : Storage {
    Storage* block;
    std::shared_ptr<Device> owner;
  };

  static void Release(Storage* storage) {
    const std::unique_ptr<Holder> holder(static_cast<Holder*>(storage));
    holder->block->release(holder->block);
  }

  std::shared_ptr<Device> inner_;
  Tracer* tracer_;
};

}  // namespace

std::shared_ptr<TracingDevice> TracingDevice::Make(std::shared_ptr<Device> inner, Tracer& tracer) {
  return std::make_shared<Decorator>(std::move(inner), tracer);
}

}  // namespace weft::internal
