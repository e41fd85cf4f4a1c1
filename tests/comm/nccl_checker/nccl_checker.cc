#include "weft/tests/comm/nccl_checker/nccl_checker.h"

#include <algorithm>
#include <utility>

#include "weft/comm/threads/launch_threads.h"
#include "weft/comm/threads/thread_coordinator.h"
#include "weft/tests/comm/nccl_checker/nccl_rules.h"

namespace weft::testing {
namespace {

// A rank's CPU device with a communication stream. Results reach memory only when the compute
// stream waits for them, so a missing event shows as wrong data.
class CheckedRank final : public Device, public NcclSide {
 public:
  CheckedRank(std::shared_ptr<Device> cpu, NcclNetwork& network,
              internal::ThreadCoordinator& coordinator, int rank)
      : NcclSide(network, rank), coordinator_(coordinator), cpu_(std::move(cpu)) {}

  DeviceKind kind() const override { return cpu_->kind(); }
  int ordinal() const override { return 0; }
  void Run(const KernelCall& call) override {
    follows_compute_ = false;
    cpu_->Run(call);
  }
  internal::Storage* Allocate(int64_t bytes) override {
    return internal::AllocateStorage(*cpu_, bytes);
  }
  MemoryStats memory() const override { return cpu_->memory(); }
  void ResetPeak() override { cpu_->ResetPeak(); }
  void Upload(const void* host, void* device, int64_t bytes) override {
    cpu_->Upload(host, device, bytes);
  }
  void Download(const void* device, void* host, int64_t bytes) override {
    cpu_->Download(device, host, bytes);
  }
  void* native(Stream stream) override { return stream == Stream::kCommunication ? this : nullptr; }
  void Synchronize() override {}
  void SetWatchdog(std::function<void(double)> poll) override { watchdog_ = std::move(poll); }

  // An event counts the groups before it. One of the compute stream has been reached already.
  Event Record(Stream stream) override {
    const std::lock_guard lock(network.mutex);
    return std::make_shared<int64_t>(stream == Stream::kCompute ? 0
                                                                : network.streams.enqueued(rank));
  }
  bool Reached(const Event& event) override {
    const std::lock_guard lock(network.mutex);
    return !broken && network.streams.finished(rank) >= *static_cast<int64_t*>(event.get());
  }
  void WaitOn(Stream stream, const Event& event) override {
    if (stream == Stream::kCommunication) {
      follows_compute_ = true;
    } else if (std::uncaught_exceptions() == 0) {
      while (broken) watchdog_(0);
      coordinator_.Await(
          rank, [&] { return Reached(event); },
          [&] {
            const std::lock_guard lock(network.mutex);
            return internal::Awaited{"a call of NCCL", network.streams.Absent(rank)};
          });
      Deliver(*static_cast<int64_t*>(event.get()));
    }
  }

  std::string_view CheckStream(internal::CudaStream stream) override {
    return stream == this ? "" : "all calls of a device must share one stream to keep their order";
  }
  std::string_view CheckGroupEnd() override {
    return std::exchange(follows_compute_, false)
               ? ""
               : "the stream did not wait for the kernels before it";
  }
  void Launch(NcclGroup launched) override {
    Begin(std::move(launched));
    for (int other = 0; other < coordinator_.size(); ++other) coordinator_.Wake(other);
  }

 private:
  internal::ThreadCoordinator& coordinator_;
  std::shared_ptr<Device> cpu_;
  std::function<void(double)> watchdog_;
  bool follows_compute_ = false;
};

}  // namespace

void LaunchOnNcclChecker(const LaunchOptions& options, const std::function<void(World&)>& program) {
  NcclNetwork network(std::max(options.ranks, 1));
  const internal::FakeNccl fake_nccl = {
      NcclSide::Api(),
      [&](std::shared_ptr<Device> cpu, internal::ThreadCoordinator& coordinator, int rank) {
        auto device = std::make_shared<CheckedRank>(std::move(cpu), network, coordinator, rank);
        device->Enter();
        return device;
      }};
  try {
    internal::LaunchThreads(options, program, &fake_nccl);
  } catch (const std::exception&) {
    if (network.violation.empty()) throw;
  }
  if (!network.violation.empty()) throw std::logic_error(network.violation);
}

int NcclCallCount(std::string_view function) { return NcclSide::Current().counts[function]; }

void SetNcclVersion(int version, bool groups_aborts) {
  NcclSide::Current().version = version;
  NcclSide::Current().groups_aborts = groups_aborts;
}

void BreakNcclNetwork() {
  const std::lock_guard lock(NcclSide::Current().network.mutex);
  NcclSide::Current().broken = true;
}

}  // namespace weft::testing
