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
#include "weft/comm/threads/shared_collective_checker.h"
#include "weft/comm/threads/thread_communicator.h"
#include "weft/comm/threads/thread_host_channel.h"
#include "weft/kernels/cuda/graphs.h"
#include "weft/kernels/cuda/peer_access.h"
#include "weft/kernels/cuda_device.h"

namespace weft::internal {
namespace {

// The ranks of one launch share this state.
struct ThreadLaunchState {
  ThreadLaunchState(const LaunchOptions& options, const FakeNccl* fake_nccl, int ranks,
                    int cores_per_rank)
      : options(options),
        fake_nccl(fake_nccl),
        threads(options.threads > 0 ? options.threads : std::max(cores_per_rank, 1)),
        coordinator(ranks, options.timeout_seconds, cores_per_rank > 0),
        host_channel(coordinator),
        strict_order(coordinator),
        nccl_checker(coordinator) {}

  const LaunchOptions& options;
  const FakeNccl* fake_nccl;
  const int threads;
  ThreadCoordinator coordinator;
  ThreadHostChannel host_channel;
  StrictOrder strict_order;
  SharedCollectiveChecker nccl_checker;

  std::mutex mutex;
  std::map<std::pair<DeviceKind, std::vector<int>>, ThreadGroup> groups;
};

// Connects one thread rank to the host channel and the coordinator.
class ThreadRankMonitor final : public RankMonitor, private HostChannel {
 public:
  ThreadRankMonitor(ThreadLaunchState& shared, int rank) : shared_(shared), rank_(rank) {}

  HostChannel& host() override { return *this; }

  const CollectiveCall& Record(GroupSequence& sequence, const Collective& collective) override {
    return shared_.coordinator.Record(rank_, sequence, collective);
  }
  std::unique_ptr<CallMatcher> MakeMatcher(const GroupSequence&, Device&) override {
    return shared_.nccl_checker.MakeMatcher();
  }
  void Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe) override {
    shared_.coordinator.Poll(rank_, seconds_waited, describe);
  }
  void Abort(const std::string& headline) override { shared_.coordinator.Abort(headline); }
  [[noreturn]] void Fail(const std::string& headline) override {
    shared_.coordinator.Fail(headline);
  }

 private:
  void Send(int to, std::string_view tag, std::string message) override {
    shared_.host_channel.Send(rank_, to, tag, std::move(message));
  }
  std::string Receive(int from, std::string_view tag) override {
    return shared_.host_channel.Receive(from, rank_, tag);
  }

  ThreadLaunchState& shared_;
  int rank_;
};

class ThreadBackend final : public Backend {
 public:
  ThreadBackend(ThreadLaunchState& shared, int rank)
      : shared_(shared),
        rank_(rank),
        monitor_(shared, rank),
        devices_(shared.options, {.threads = shared.threads, .local_rank = rank},
                 [this](double seconds) { nccl_.Poll(seconds); }),
        nccl_(monitor_, rank) {}

  int rank() const override { return rank_; }
  int size() const override { return shared_.coordinator.size(); }
  HostChannel& host() override { return monitor_.host(); }

  std::shared_ptr<Device> MakeDevice(DeviceKind kind) override {
    if (!UsesFakeNccl(kind)) return devices_.Make(kind);
    return devices_.Adopt(
        shared_.fake_nccl->add_streams(devices_.Create(kind), shared_.coordinator, rank_));
  }

  std::unique_ptr<Communicator> MakeGroup(std::span<const int> ranks, Device& device) override {
    if (UsesFakeNccl(device.kind())) return nccl_.MakeGroup(shared_.fake_nccl->api, ranks, device);
    // NCCL refuses two ranks on one GPU.
    if (device.kind() == DeviceKind::kCuda && size() <= std::ssize(FindGpus().names)) {
      // Within one process NCCL may use a peer's tensors directly, and the peer access that it
      // turns on does not cover memory pools. Here rank r has GPU r.
      for (int peer : ranks) OfferMemory(device, peer);
      return nccl_.MakeGroup(shared_.fake_nccl != nullptr ? shared_.fake_nccl->api : LoadNccl(),
                             ranks, device);
    }
    // The hosts of these ranks meet in every collective, which a graph could not replay.
    ForbidGraphs(device);
    const bool strict = shared_.options.strict;
    if (strict) AwaitMembers(host(), ranks, rank_);
    const std::lock_guard lock(shared_.mutex);
    ThreadGroup& group =
        shared_.groups.try_emplace({device.kind(), {ranks.begin(), ranks.end()}}, ranks)
            .first->second;
    return std::make_unique<ThreadCommunicator>(
        shared_.coordinator, strict ? &shared_.strict_order : nullptr, group, rank_, device);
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
  bool UsesFakeNccl(DeviceKind kind) const {
    return shared_.fake_nccl != nullptr && shared_.fake_nccl->add_streams &&
           kind == DeviceKind::kCpu;
  }

  ThreadLaunchState& shared_;
  int rank_;
  ThreadRankMonitor monitor_;
  RankDevices devices_;
  NcclRank nccl_;
};

void RunThreadRank(ThreadLaunchState& shared, int rank,
                   const std::function<void(World&)>& program) {
  std::exception_ptr exception;
  try {
    ThreadBackend(shared, rank).Run(program);
  } catch (...) {
    exception = std::current_exception();
  }
  shared.coordinator.Leave(rank, exception);
}

}  // namespace

void LaunchThreads(const LaunchOptions& options, const std::function<void(World&)>& program,
                   const FakeNccl* fake_nccl) {
  const int ranks = std::max(options.ranks, 1);
  if (ranks > kMaxThreadRanks) {
    Fail("cannot run {} ranks as threads; the limit is {}", ranks, kMaxThreadRanks);
  }
  if (options.cuda_stream && ranks > 1) {
    Fail("a CUDA stream of the caller's serves one rank, not {} threads", ranks);
  }
  ThreadLaunchState shared(options, fake_nccl, ranks, CoresPerRank(ranks, ranks));
  if (ranks == 1) {
    RunThreadRank(shared, 0, program);
  } else {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < ranks; ++rank) {
      try {
        threads.emplace_back([&, rank] { RunThreadRank(shared, rank, program); });
      } catch (const std::system_error& error) {
        shared.coordinator.Abort(
            fmt::format("cannot start a thread for rank {}: {}", rank, error.what()));
        shared.coordinator.Leave(rank, nullptr);
      }
    }
    shared.coordinator.AwaitAllRanks();
  }
  shared.coordinator.RethrowFailure();
}

}  // namespace weft::internal
