#include "weft/tests/comm/nccl_checker/nccl_rules.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

namespace weft::testing {
namespace {

using internal::CudaStream;
using internal::NcclComm;
using internal::NcclOp;
using internal::NcclResult;
using internal::NcclType;
using Life = internal::NcclCommunicatorState::Life;

// NCCL's functions take no context; its groups, too, belong to the thread.
thread_local NcclSide* self = nullptr;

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
  if (const std::string_view rule = self->CheckInit(); !rule.empty()) return self->Violate(rule);
  std::unique_lock lock(self->network.mutex);
  Clique& clique = self->network.cliques.at(std::stoul(id.bytes));
  if (clique.empty()) clique.assign(ranks, -1);
  if (std::ssize(clique) != ranks || clique.at(index) != -1) {
    lock.unlock();
    return self->Violate("members disagree on their number or places");
  }
  clique[index] = self->rank;
  *comm = &self->comms.emplace_back(internal::NcclCommunicatorState{self, &clique, index});
  return NcclResult::kInProgress;
}

NcclResult CommGetAsyncError(NcclComm comm, NcclResult* state) {
  if (!IsOwn(comm))
    return self->Violate("a communicator was polled after its end, or by another thread");
  *state = NcclResult::kSuccess;
  if (const std::lock_guard lock(self->network.mutex); !self->last_error.empty() && !self->broken) {
    *state = NcclResult::kInvalidUsage;
    return NcclResult::kSuccess;
  }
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
    // Only now does a group reach the stream.
    self->Launch(std::exchange(self->group, {}));
  } else if (comm->life == Life::kFinalizing) {
    comm->life = Life::kFinalized;
  } else if (self->broken) {
    self->last_error = "the connection was lost";
    *state = NcclResult::kRemoteError;
  }
  return NcclResult::kSuccess;
}

NcclResult Become(NcclComm comm, Life from, Life to) {
  if (!IsOwn(comm) || comm->life != from) {
    return self->Violate(
        "a communicator must be idle to be finalised, finalised to be destroyed, and end once");
  }
  comm->life = to;
  comm->polls_left = 1;
  return to == Life::kGone ? NcclResult::kSuccess : NcclResult::kInProgress;
}

NcclResult CommDestroy(NcclComm comm) {
  if (const std::string_view rule = self->CheckEnd(); !rule.empty()) return self->Violate(rule);
  return Become(comm, Life::kFinalized, Life::kGone);
}

// An abort waits for the rank's stream, and stops only the kernels of aborted communicators.
NcclResult AwaitAbort(NcclSide& side) {
  const auto is_stuck = [&] {
    const std::lock_guard lock(side.network.mutex);
    return std::ranges::any_of(side.comms, [&](const auto& comm) {
      return comm.life != Life::kGone && side.network.streams.IsRunning(side.rank, comm.clique);
    });
  };
  for (int milliseconds = 0; is_stuck(); ++milliseconds) {
    if (milliseconds == 2000) {
      return side.Violate("ncclCommAbort waits for ever behind another communicator's kernel");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return NcclResult::kSuccess;
}

// Any thread may call this.
NcclResult CommAbort(NcclComm comm) {
  NcclSide& side = *comm->owner;
  if (const std::string_view rule = side.CheckEnd(); !rule.empty()) side.Violate(rule);
  std::unique_lock lock(side.network.mutex);
  const Life before = std::exchange(comm->life, Life::kGone);
  side.aborting = true;
  lock.unlock();
  if (before == Life::kGone) return side.Violate("a communicator was ended twice");
  return self == &side && side.depth > 0 && side.groups_aborts ? NcclResult::kSuccess
                                                               : AwaitAbort(side);
}

NcclResult GroupStart() {
  ++self->depth;
  return NcclResult::kSuccess;
}

NcclResult GroupEnd() {
  if (self->depth == 0) return self->Violate("ncclGroupEnd without ncclGroupStart");
  if (--self->depth == 0 && self->aborting) return AwaitAbort(*self);
  if (self->depth > 0 || self->group.empty()) return NcclResult::kSuccess;
  if (const std::string_view rule = self->CheckGroupEnd(); !rule.empty())
    return self->Violate(rule);
  return Become(self->group_comm, Life::kReady, Life::kLaunching);
}

// `in` holds `in_blocks` times `count` elements, and `out` `out_blocks` times.
NcclResult Add(NcclOperation call, size_t in_blocks, size_t out_blocks, NcclComm comm,
               CudaStream stream) {
  if (!IsOwn(comm) || comm->life != Life::kReady)
    return self->Violate("a call on a communicator that is not ready");
  if (const std::string_view rule = self->CheckStream(stream); !rule.empty())
    return self->Violate(rule);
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
  call.in_bytes = in_blocks * block;
  self->group_comm = comm;
  self->group.push_back(std::move(call));
  return NcclResult::kSuccess;
}

const internal::NcclApi kApi = {
    .GetVersion =
        [](int* version) {
          *version = self->version;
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
    .CommDestroy = CommDestroy,
    .CommAbort = CommAbort,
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

const internal::NcclApi& NcclSide::Api() { return kApi; }
NcclSide& NcclSide::Current() { return *self; }
void NcclSide::Enter() { self = this; }

NcclSide::~NcclSide() {
  for (const auto& comm : comms) {
    if (comm.life != Life::kGone) Violate("a communicator was neither destroyed nor aborted");
  }
}

NcclResult NcclSide::Violate(std::string_view rule) {
  const std::lock_guard lock(network.mutex);
  last_error = fmt::format("rank {} broke a rule of NCCL: {}", rank, rule);
  if (network.violation.empty()) network.violation = last_error;
  return NcclResult::kInvalidUsage;
}

int64_t NcclSide::Begin(NcclGroup begun) {
  for (NcclOperation& call : begun) {
    if (call.in_bytes > 0) call.input.assign(static_cast<const char*>(call.in), call.in_bytes);
  }
  std::unique_lock lock(network.mutex);
  try {
    if (!broken) network.streams.Enqueue(rank, std::move(begun));
  } catch (const std::logic_error& error) {
    lock.unlock();
    Violate(error.what());
    lock.lock();
  }
  return network.streams.enqueued(rank);
}

void NcclSide::Deliver(int64_t count) {
  std::unique_lock lock(network.mutex);
  const std::vector<NcclGroup> groups = network.streams.TakeFinished(rank, count);
  lock.unlock();
  for (const NcclGroup& finished : groups) {
    for (const NcclOperation& call : finished) {
      if (!call.input.empty() && std::memcmp(call.in, call.input.data(), call.input.size()) != 0) {
        Violate(fmt::format("the input of nccl{} changed before the stream had passed it",
                            call.function));
      }
    }
    for (const NcclOperation& call : finished)
      call.output.copy(static_cast<char*>(call.out), call.output.size());
  }
}

}  // namespace weft::testing
