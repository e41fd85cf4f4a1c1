#include "weft/tests/comm/nccl_checker/nccl_checker.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>

#include "weft/comm/threads/launch_threads.h"
#include "weft/comm/threads/thread_coordinator.h"
#include "weft/tests/comm/nccl_checker/simulated_streams.h"

struct weft::internal::NcclCommunicatorState {
  enum class Life { kJoining, kReady, kLaunching, kFinalizing, kFinalized, kGone };

  testing::Clique* clique;
  int index;
  Life life = Life::kJoining;
  int polls_left = 0;  // Until the call in progress ends.
};

namespace weft::testing {
namespace {

using internal::CudaStream;
using internal::NcclComm;
using internal::NcclOp;
using internal::NcclResult;
using internal::NcclType;
using Life = internal::NcclCommunicatorState::Life;

struct Network {
  explicit Network(int ranks) : streams(ranks) {}

  std::mutex mutex;
  SimulatedStreams streams;
  std::deque<Clique> cliques;  // An id is an index here.
  std::string violation;       // The first.
};

// A rank's CPU device with a communication stream, and the state of its side of NCCL. Results
// reach memory only when the compute stream waits for them, so a missing event shows as wrong data.
class CheckedRank final : public Device {
 public:
  CheckedRank(std::shared_ptr<Device> cpu, Network& network,
              internal::ThreadCoordinator& coordinator, int rank)
      : network(network), coordinator(coordinator), rank(rank), cpu_(std::move(cpu)) {}
  ~CheckedRank() override {
    for (const auto& comm : comms) {
      if (comm.life != Life::kGone) Violate("a communicator was neither destroyed nor aborted");
    }
  }

  DeviceKind kind() const override { return cpu_->kind(); }
  int ordinal() const override { return 0; }
  void Run(const KernelCall& call) override {
    follows_compute = false;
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
      follows_compute = true;
    } else if (std::uncaught_exceptions() == 0) {
      while (broken) watchdog_(0);
      coordinator.Await(
          rank, [&] { return Reached(event); },
          [&] {
            const std::lock_guard lock(network.mutex);
            return internal::Awaited{"a call of NCCL", network.streams.Absent(rank)};
          });
      Deliver(*static_cast<int64_t*>(event.get()));
    }
  }

  NcclResult Violate(const std::string& rule) {
    const std::lock_guard lock(network.mutex);
    last_error = fmt::format("rank {} broke a rule of NCCL: {}", rank, rule);
    if (network.violation.empty()) network.violation = last_error;
    return NcclResult::kInvalidUsage;
  }

  Network& network;
  internal::ThreadCoordinator& coordinator;
  const int rank;
  std::deque<internal::NcclCommunicatorState> comms;
  int depth = 0;  // Of ncclGroupStart.
  NcclGroup group;
  NcclComm group_comm = nullptr;
  bool follows_compute = false, broken = false;
  std::string last_error;
  std::map<std::string_view, int> counts;

 private:
  void Deliver(int64_t count) {
    std::unique_lock lock(network.mutex);
    const std::vector<NcclGroup> groups = network.streams.TakeFinished(rank, count);
    lock.unlock();
    for (const NcclGroup& finished : groups) {
      for (const NcclOperation& call : finished) {
        if (!call.input.empty() &&
            std::memcmp(call.in, call.input.data(), call.input.size()) != 0) {
          Violate(fmt::format("the input of nccl{} changed before the stream had passed it",
                              call.function));
        }
      }
      for (const NcclOperation& call : finished)
        call.output.copy(static_cast<char*>(call.out), call.output.size());
    }
  }

  std::shared_ptr<Device> cpu_;
  std::function<void(double)> watchdog_;
};

// NCCL's functions take no context; its groups, too, belong to the thread.
thread_local CheckedRank* self = nullptr;

bool IsOwn(NcclComm comm) {
  return std::ranges::any_of(
      self->comms, [&](const auto& own) { return &own == comm && own.life != Life::kGone; });
}

NcclResult GetUniqueId(internal::NcclId* id) {
  const std::lock_guard lock(self->network.mutex);
  *fmt::format_to(id->bytes, "{}", self->network.cliques.size()) = '\0';
  self->network.cliques.emplace_back();
  return NcclResult::kSuccess;
}

NcclResult CommInitRankConfig(NcclComm* comm, int ranks, internal::NcclId id, int index,
                              internal::NcclConfig* config) {
  if (config->magic != 0xcafebeef || config->blocking != 0)
    return self->Violate("only a non-blocking communicator can be aborted");
  std::unique_lock lock(self->network.mutex);
  Clique& clique = self->network.cliques.at(std::stoul(id.bytes));
  if (clique.empty()) clique.assign(ranks, -1);
  if (std::ssize(clique) != ranks || clique.at(index) != -1) {
    lock.unlock();
    return self->Violate("members disagree on their number or places");
  }
  clique[index] = self->rank;
  *comm = &self->comms.emplace_back(internal::NcclCommunicatorState{&clique, index});
  return NcclResult::kInProgress;
}

// Only now does a group reach the stream.
NcclResult Launch() {
  try {
    const std::lock_guard lock(self->network.mutex);
    if (!self->broken) self->network.streams.Enqueue(self->rank, std::exchange(self->group, {}));
  } catch (const std::logic_error& error) {
    return self->Violate(error.what());
  }
  for (int rank = 0; rank < self->coordinator.size(); ++rank) self->coordinator.Wake(rank);
  return NcclResult::kSuccess;
}

NcclResult CommGetAsyncError(NcclComm comm, NcclResult* state) {
  if (!IsOwn(comm))
    return self->Violate("a communicator was polled after its end, or by another thread");
  *state = NcclResult::kSuccess;
  if (comm->polls_left > 0) {
    --comm->polls_left;
    *state = NcclResult::kInProgress;
  } else if (comm->life == Life::kJoining) {
    const std::lock_guard lock(self->network.mutex);
    if (std::ranges::count(*comm->clique, -1) > 0) {
      *state = NcclResult::kInProgress;
    } else {
      comm->life = Life::kReady;
    }
  } else if (comm->life == Life::kLaunching) {
    comm->life = Life::kReady;
    *state = Launch();
  } else if (comm->life == Life::kFinalizing) {
    comm->life = Life::kFinalized;
  } else if (self->broken) {
    self->last_error = "the connection was lost";
    *state = NcclResult::kRemoteError;
  }
  return NcclResult::kSuccess;
}

NcclResult Become(NcclComm comm, std::optional<Life> from, Life to) {
  if (!IsOwn(comm) || (from && comm->life != *from)) {
    return self->Violate(
        "a communicator must be idle to be finalised, finalised to be destroyed, and end once");
  }
  comm->life = to;
  comm->polls_left = 1;
  return to == Life::kGone ? NcclResult::kSuccess : NcclResult::kInProgress;
}

NcclResult GroupStart() {
  ++self->depth;
  return NcclResult::kSuccess;
}

NcclResult GroupEnd() {
  if (self->depth == 0) return self->Violate("ncclGroupEnd without ncclGroupStart");
  if (--self->depth > 0 || self->group.empty()) return NcclResult::kSuccess;
  if (!std::exchange(self->follows_compute, false))
    return self->Violate("the stream did not wait for the kernels before it");
  return Become(self->group_comm, Life::kReady, Life::kLaunching);
}

// `in` holds `in_blocks` times `count` elements, and `out` `out_blocks` times.
NcclResult Add(NcclOperation call, size_t in_blocks, size_t out_blocks, NcclComm comm,
               CudaStream stream) {
  if (!IsOwn(comm) || comm->life != Life::kReady)
    return self->Violate("a call on a communicator that is not ready");
  if (stream != self)
    return self->Violate("all calls of a device must share one stream to keep their order");
  if (self->depth == 0 || (!self->group.empty() && comm != self->group_comm)) {
    return self->Violate("this model takes calls in groups, each of one communicator");
  }
  if (call.peer < 0 || call.peer >= std::ssize(*comm->clique)) return self->Violate("no such peer");
  const size_t block = call.count * SizeOf(call.type);
  const auto *in = static_cast<const char*>(call.in), *out = static_cast<const char*>(call.out);
  if (in_blocks > 0 && out_blocks > 0 && in < out + out_blocks * block &&
      out < in + in_blocks * block) {
    const size_t own = comm->index * block;
    if (in + (in_blocks > 1 ? own : 0) != out + (out_blocks > 1 ? own : 0))
      return self->Violate("buffers overlap, and not in place");
  }
  ++self->counts[call.function];
  // An empty collective is dropped, but an empty transfer still waits for its peer.
  if (block == 0 && in_blocks > 0 && out_blocks > 0) return NcclResult::kSuccess;
  call.clique = comm->clique;
  call.index = comm->index;
  if (in_blocks > 0) call.input.assign(in, in_blocks * block);
  self->group_comm = comm;
  self->group.push_back(std::move(call));
  return NcclResult::kSuccess;
}

const internal::NcclApi kApi = {
    .GetVersion =
        [](int* version) {
          *version = internal::kOldestNccl;
          return NcclResult::kSuccess;
        },
    .GetErrorString =
        [](NcclResult result) {
          return result == NcclResult::kRemoteError ? "remote error" : "invalid usage";
        },
    .GetLastError = [](NcclComm) { return self->last_error.c_str(); },
    .GetUniqueId = GetUniqueId,
    .CommInitRankConfig = CommInitRankConfig,
    .CommGetAsyncError = CommGetAsyncError,
    .CommFinalize = [](NcclComm comm) { return Become(comm, Life::kReady, Life::kFinalizing); },
    .CommDestroy = [](NcclComm comm) { return Become(comm, Life::kFinalized, Life::kGone); },
    .CommAbort = [](NcclComm comm) { return Become(comm, std::nullopt, Life::kGone); },
    .GroupStart = GroupStart,
    .GroupEnd = GroupEnd,
    .AllReduce =
        [](const void* in, void* out, size_t count, NcclType type, NcclOp op, NcclComm comm,
           CudaStream stream) {
          return Add({.function = "AllReduce",
                      .count = count,
                      .type = type,
                      .op = op,
                      .in = in,
                      .out = out},
                     1, 1, comm, stream);
        },
    .ReduceScatter =
        [](const void* in, void* out, size_t count, NcclType type, NcclOp op, NcclComm comm,
           CudaStream stream) {
          return Add({.function = "ReduceScatter",
                      .count = count,
                      .type = type,
                      .op = op,
                      .in = in,
                      .out = out},
                     comm->clique->size(), 1, comm, stream);
        },
    .AllGather =
        [](const void* in, void* out, size_t count, NcclType type, NcclComm comm,
           CudaStream stream) {
          return Add({.function = "AllGather", .count = count, .type = type, .in = in, .out = out},
                     1, comm->clique->size(), comm, stream);
        },
    .Broadcast =
        [](const void* in, void* out, size_t count, NcclType type, int root, NcclComm comm,
           CudaStream stream) {
          return Add({.function = "Broadcast",
                      .peer = root,
                      .count = count,
                      .type = type,
                      .in = in,
                      .out = out},
                     comm->index == root ? 1 : 0, 1, comm, stream);
        },
    .Send =
        [](const void* in, size_t count, NcclType type, int peer, NcclComm comm,
           CudaStream stream) {
          return Add({.function = "Send", .peer = peer, .count = count, .type = type, .in = in}, 1,
                     0, comm, stream);
        },
    .Recv =
        [](void* out, size_t count, NcclType type, int peer, NcclComm comm, CudaStream stream) {
          return Add({.function = "Recv", .peer = peer, .count = count, .type = type, .out = out},
                     0, 1, comm, stream);
        },
};

}  // namespace

void LaunchOnNcclChecker(const LaunchOptions& options, const std::function<void(World&)>& program) {
  Network network(std::max(options.ranks, 1));
  const internal::FakeNccl fake_nccl = {
      kApi, [&](std::shared_ptr<Device> cpu, internal::ThreadCoordinator& coordinator, int rank) {
        auto device = std::make_shared<CheckedRank>(std::move(cpu), network, coordinator, rank);
        self = device.get();
        return device;
      }};
  try {
    internal::LaunchThreads(options, program, &fake_nccl);
  } catch (const std::exception&) {
    if (network.violation.empty()) throw;
  }
  if (!network.violation.empty()) throw std::logic_error(network.violation);
}

int NcclCallCount(std::string_view function) { return self->counts[function]; }

void BreakNcclNetwork() {
  const std::lock_guard lock(self->network.mutex);
  self->broken = true;
}

}  // namespace weft::testing
