#include "weft/comm/threads/launch_threads.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <system_error>
#include <thread>

#include "weft/comm/cores.h"
#include "weft/comm/host_barrier.h"
#include "weft/comm/nccl/nccl_rank.h"
#include "weft/comm/run_rank.h"
#include "weft/comm/threads/post_office.h"
#include "weft/comm/threads/shared_audit.h"
#include "weft/comm/threads/thread_communicator.h"
#include "weft/kernels/cuda/peer_access.h"
#include "weft/kernels/cuda_device.h"

namespace weft::internal {
namespace {

// What the ranks of one launch share.
struct Shared {
  Shared(const LaunchOptions& options, const NcclStandIn* stand_in, int ranks, int cores_per_rank)
      : options(options),
        stand_in(stand_in),
        threads(options.threads > 0 ? options.threads : std::max(cores_per_rank, 1)),
        hub(ranks, options.timeout_seconds, cores_per_rank > 0),
        post_office(hub),
        strict_order(hub),
        nccl_audit(hub) {}

  const LaunchOptions& options;
  const NcclStandIn* stand_in;
  const int threads;
  Hub hub;
  PostOffice post_office;
  StrictOrder strict_order;
  SharedAudit nccl_audit;

  std::mutex mutex;
  std::map<std::pair<DeviceKind, std::vector<int>>, ThreadGroup> groups;
};

// One thread rank's access to the host channel and the hub.
class ThreadSupervisor final : public Supervisor, private HostChannel {
 public:
  ThreadSupervisor(Shared& shared, int rank) : shared_(shared), rank_(rank) {}

  HostChannel& host() override { return *this; }

  const Call& Record(GroupLog& log, const Collective& collective) override {
    return shared_.hub.Record(rank_, log, collective);
  }
  std::unique_ptr<CallMatcher> MakeMatcher(const GroupLog&, Device&) override {
    return shared_.nccl_audit.MakeMatcher();
  }
  void Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe) override {
    shared_.hub.Poll(rank_, seconds_waited, describe);
  }
  void Abort(const std::string& headline) override { shared_.hub.Abort(headline); }
  [[noreturn]] void Fail(const std::string& headline) override { shared_.hub.Fail(headline); }

 private:
  void Send(int to, std::string_view tag, std::string message) override {
    shared_.post_office.Send(rank_, to, tag, std::move(message));
  }
  std::string Receive(int from, std::string_view tag) override {
    return shared_.post_office.Receive(from, rank_, tag);
  }

  Shared& shared_;
  int rank_;
};

class ThreadBackend final : public Backend {
 public:
  ThreadBackend(Shared& shared, int rank)
      : shared_(shared),
        rank_(rank),
        supervisor_(shared, rank),
        devices_(shared.options, {.threads = shared.threads, .local_rank = rank},
                 [this](double seconds) { nccl_.Poll(seconds); }),
        nccl_(supervisor_, rank) {}

  int rank() const override { return rank_; }
  int size() const override { return shared_.hub.size(); }
  HostChannel& host() override { return supervisor_.host(); }

  std::shared_ptr<Device> MakeDevice(DeviceKind kind) override {
    if (!UsesStandIn(kind)) return devices_.Make(kind);
    return devices_.Adopt(shared_.stand_in->add_streams(devices_.Create(kind), shared_.hub, rank_));
  }

  std::unique_ptr<Communicator> MakeGroup(std::span<const int> ranks, Device& device) override {
    if (UsesStandIn(device.kind())) return nccl_.MakeGroup(shared_.stand_in->api, ranks, device);
    // NCCL refuses two ranks on one GPU.
    if (device.kind() == DeviceKind::kCuda && size() <= std::ssize(FindGpus().names)) {
      // Within one process NCCL may use a peer's tensors directly, and the peer access that it
      // turns on does not cover memory pools. Here rank r has GPU r.
      for (int peer : ranks) OfferMemory(device, peer);
      return nccl_.MakeGroup(LoadNccl(), ranks, device);
    }
    const bool strict = shared_.options.strict;
    if (strict) AwaitMembers(host(), ranks, rank_);
    const std::lock_guard lock(shared_.mutex);
    ThreadGroup& group =
        shared_.groups.try_emplace({device.kind(), {ranks.begin(), ranks.end()}}, ranks)
            .first->second;
    return std::make_unique<ThreadCommunicator>(
        shared_.hub, strict ? &shared_.strict_order : nullptr, group, rank_, device);
  }

  // Calls are compared as they are made, so it is enough that all ranks have come this far.
  void VerifyCollectives() override {
    std::vector<int> ranks(size());
    std::iota(ranks.begin(), ranks.end(), 0);
    HostBarrier(host(), ranks, rank_, "weft.verify");
  }

  void Run(const std::function<void(World&)>& program) {
    RunRank(*this, devices_, shared_.options, program);
    nccl_.Close();
  }

 private:
  bool UsesStandIn(DeviceKind kind) const {
    return shared_.stand_in != nullptr && kind == DeviceKind::kCpu;
  }

  Shared& shared_;
  int rank_;
  ThreadSupervisor supervisor_;
  RankDevices devices_;
  NcclRank nccl_;
};

void RunThreadRank(Shared& shared, int rank, const std::function<void(World&)>& program) {
  std::exception_ptr exception;
  try {
    ThreadBackend(shared, rank).Run(program);
  } catch (...) {
    exception = std::current_exception();
  }
  shared.hub.Leave(rank, exception);
}

}  // namespace

void LaunchThreads(const LaunchOptions& options, const std::function<void(World&)>& program,
                   const NcclStandIn* stand_in) {
  const int ranks = std::max(options.ranks, 1);
  if (ranks > kMaxThreadRanks) {
    Fail("cannot run {} ranks as threads; the limit is {}", ranks, kMaxThreadRanks);
  }
  if (options.cuda_stream != nullptr && ranks > 1) {
    Fail("a CUDA stream of the caller's serves one rank, not {} threads", ranks);
  }
  Shared shared(options, stand_in, ranks, CoresPerRank(ranks, ranks));
  if (ranks == 1) {
    RunThreadRank(shared, 0, program);
  } else {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < ranks; ++rank) {
      try {
        threads.emplace_back([&, rank] { RunThreadRank(shared, rank, program); });
      } catch (const std::system_error& error) {
        shared.hub.Abort(fmt::format("cannot start a thread for rank {}: {}", rank, error.what()));
        shared.hub.Leave(rank, nullptr);
      }
    }
    shared.hub.AwaitDepartures();
  }
  shared.hub.RethrowFailure();
}

}  // namespace weft::internal
