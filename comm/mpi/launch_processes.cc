#include "weft/comm/mpi/launch_processes.h"

#include "weft/comm/host_barrier.h"
#include "weft/comm/mpi/mpi_communicator.h"
#include "weft/comm/nccl/nccl_rank.h"

namespace weft::internal {
namespace {

class ProcessBackend final : public Backend {
 public:
  ProcessBackend(const LaunchOptions& options, MpiSession& session, MpiRankMonitor& monitor,
                 int64_t message_bytes, const NcclApi* fake_nccl)
      : session_(session),
        monitor_(monitor),
        message_bytes_(message_bytes),
        fake_nccl_(fake_nccl),
        devices_(options, session.resources(), [this](double seconds) { nccl_.Poll(seconds); }),
        nccl_(monitor, session.rank()) {}

  int rank() const override { return session_.rank(); }
  int size() const override { return session_.size(); }
  HostChannel& host() override { return monitor_.host(); }

  std::shared_ptr<Device> MakeDevice(DeviceKind kind) override { return devices_.Make(kind); }

  std::unique_ptr<Communicator> MakeGroup(std::span<const int> ranks, Device& device) override {
    if (device.kind() == DeviceKind::kMeta)
      Fail("processes cannot exchange meta tensors; use a dry run");
    if (fake_nccl_ != nullptr) return nccl_.MakeGroup(*fake_nccl_, ranks, device);
    if (device.kind() == DeviceKind::kCuda) return nccl_.MakeGroup(LoadNccl(), ranks, device);
    AwaitMembers(host(), ranks, rank());
    return std::make_unique<MpiCommunicator>(session_, monitor_, ranks, device, message_bytes_);
  }

  void VerifyCollectives() override { monitor_.Verify(); }

  void Run(const LaunchOptions& options, const std::function<void(World&)>& program) {
    RunRank(*this, devices_, options, program);
    nccl_.Close();
  }

 private:
  MpiSession& session_;
  MpiRankMonitor& monitor_;
  int64_t message_bytes_;
  const NcclApi* fake_nccl_;
  RankDevices devices_;
  NcclRank nccl_;
};

}  // namespace

void LaunchProcesses(const LaunchOptions& options, const std::function<void(World&)>& program,
                     int64_t message_bytes, const NcclApi* fake_nccl) {
  MpiSession session(options);
  MpiRankMonitor monitor(session, options.timeout_seconds);
  std::exception_ptr exception;
  try {
    ProcessBackend(options, session, monitor, message_bytes, fake_nccl).Run(options, program);
  } catch (...) {
    exception = std::current_exception();
  }
  monitor.failures().Conclude(exception, options.timeout_seconds);
}

std::string MpiVersion() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  CheckMpi(Mpi().Get_library_version(text, &length), "MPI_Get_library_version");
  const std::string_view version = text;
  return std::string(version.substr(0, version.find_first_of(",\n")));
}

}  // namespace weft::internal
