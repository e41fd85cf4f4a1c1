#include <catch2/catch_test_macros.hpp>
#include <thread>

#include "weft/comm/run_rank.h"

namespace weft::testing {
namespace {

// A device whose one wait loses the processor between two polls, as in a suspension, and comes back
// an hour later by its own count.
class SuspendedDevice final : public Device {
 public:
  void SetWatchdog(std::function<void(double)> poll) override { poll_ = std::move(poll); }
  void Synchronize() override {
    poll_(0);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    poll_(3600);
  }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  int ordinal() const override { return 0; }
  void Run(const KernelCall&) override { std::abort(); }
  internal::Storage* Allocate(int64_t) override { return nullptr; }
  MemoryStats memory() const override { return {}; }
  void ResetPeak() override {}
  void Upload(const void*, void*, int64_t) override {}
  void Download(const void*, void*, int64_t) override {}
  Event Record(Stream) override { return nullptr; }
  void WaitOn(Stream, const Event&) override {}
  bool Reached(const Event&) override { return true; }
  void* native(Stream) override { return nullptr; }

 private:
  std::function<void(double)> poll_;
};

TEST_CASE("a wait for a device does not count a suspension") {
  const LaunchOptions options;
  double waited = 0;
  internal::RankDevices devices(options, {}, [&](double seconds) { waited = seconds; });
  devices.Adopt(std::make_shared<SuspendedDevice>())->Synchronize();
  CHECK(waited > 0);
  CHECK(waited < 0.2);
}

}  // namespace
}  // namespace weft::testing
