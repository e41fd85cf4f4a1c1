#include "weft/comm/nccl/nccl_rank.h"

#include <thread>
#include <vector>

#include "weft/comm/host_barrier.h"
#include "weft/comm/nccl/nccl_communicator.h"
#include "weft/comm/rank_list.h"
#include "weft/comm/stopwatch.h"
#include "weft/kernels/cuda/graphs.h"

namespace weft::internal {
namespace {

// A host that ran far ahead of a stuck collective would fill CUDA's launch queue, and then block
// where no deadline reaches it.
constexpr size_t kMostCallsAhead = 32;

}  // namespace

std::unique_ptr<Communicator> NcclRank::MakeGroup(const NcclApi& api, std::span<const int> ranks,
                                                  Device& device) {
  api_ = &api;
  device_ = &device;
  GroupSequence sequence(ranks, device.kind(), rank_);
  HostChannel& host = monitor_.host();
  AwaitMembers(host, ranks, rank_);
  std::unique_ptr<CallMatcher> matcher = monitor_.MakeMatcher(sequence, device);

  constexpr std::string_view kIdTag = "weft.nccl id";
  NcclId id = {};
  if (sequence.index == 0) {
    Check(api.GetUniqueId(&id), nullptr, "ncclGetUniqueId");
    for (int peer : ranks.subspan(1))
      host.Send(peer, kIdTag, std::string(id.bytes, sizeof id.bytes));
  } else {
    host.Receive(ranks[0], kIdTag).copy(id.bytes, sizeof id.bytes);
  }
  // NCCL takes whichever GPU is current, and asking for a stream makes the device's GPU current.
  device.native(Stream::kCommunication);
  NcclConfig config = {.blocking = 0};
  NcclComm& comm = comms_.emplace_back(nullptr);
  Check(api.CommInitRankConfig(&comm, static_cast<int>(ranks.size()), id, sequence.index, &config),
        nullptr, "ncclCommInitRankConfig");
  AwaitReady(comm, [&] { return "the set-up of NCCL for " + FormatRanks(ranks); });
  return std::make_unique<NcclCommunicator>(*this, comm, std::move(sequence), device,
                                            std::move(matcher));
}

void NcclRank::Check(NcclResult result, NcclComm comm, std::string_view what) {
  if (!IsError(result)) return;
  const std::string_view detail = api_->GetLastError(comm);
  const std::string headline =
      fmt::format("rank {}: NCCL failed in {}: {}{}{}", rank_, what, api_->GetErrorString(result),
                  detail.empty() ? "" : ": ", detail);
  AbortAll();
  monitor_.Fail(headline);
}

Event NcclRank::Enqueue(NcclComm comm, const CollectiveCall& call,
                        absl::FunctionRef<NcclResult(CudaStream)> issue) {
  // While a graph is captured nothing runs, and its events must not be queried.
  const bool runs = !IsCapturing(*device_);
  if (runs) AwaitAllBut(kMostCallsAhead);
  device_->WaitOn(Stream::kCommunication, device_->Record(Stream::kCompute));
  Check(api_->GroupStart(), comm, "ncclGroupStart");
  const NcclResult issued = issue(device_->native(Stream::kCommunication));
  const NcclResult ended = api_->GroupEnd();
  Check(IsError(issued) ? issued : ended, comm, format_as(call.kind));
  // Until the call is no longer in progress, its kernel may not be in the stream, and an event
  // would come too early.
  AwaitReady(comm, [&] { return format_as(call); });
  Event done = device_->Record(Stream::kCommunication);
  if (runs) enqueued_.push_back({done, call});
  return done;
}

void NcclRank::AwaitReady(NcclComm comm, absl::FunctionRef<std::string()> what) {
  for (DeadlineClock waited;; Backoff(waited.seconds())) {
    NcclResult state = NcclResult::kSuccess;
    Check(api_->CommGetAsyncError(comm, &state), comm, "ncclCommGetAsyncError");
    if (state == NcclResult::kSuccess) return;
    if (IsError(state)) Check(state, comm, what());
    AbortIfFails([&] { monitor_.Poll(waited.seconds(), [&] { return Awaited{what()}; }); });
  }
}

void NcclRank::Poll(double seconds_waited) {
  ForgetFinished();
  const auto describe = [&] {
    return Awaited{enqueued_.empty() ? "a wait for its device" : format_as(enqueued_.front().call)};
  };
  for (NcclComm comm : comms_) {
    NcclResult state = NcclResult::kSuccess;
    Check(api_->CommGetAsyncError(comm, &state), comm, "ncclCommGetAsyncError");
    if (IsError(state)) Check(state, comm, describe().what);
  }
  AbortIfFails([&] { monitor_.Poll(seconds_waited, describe); });
}

void NcclRank::AwaitMatch(Work& match) {
  AbortIfFails([&] { match.Wait(); });
}

void NcclRank::AbortIfFails(absl::FunctionRef<void()> wait) {
  try {
    wait();
  } catch (const Error&) {
    AbortAll();
    throw;
  }
}

void NcclRank::AwaitAllBut(size_t calls) {
  ForgetFinished();
  for (DeadlineClock waited; enqueued_.size() > calls; Backoff(waited.seconds()))
    Poll(waited.seconds());
}

void NcclRank::ForgetFinished() {
  while (!enqueued_.empty() && device_->Reached(enqueued_.front().done)) enqueued_.pop_front();
}

// Finalising involves the other members, so it is started on all communicators before any is
// awaited.
void NcclRank::Close() {
  AwaitAllBut(0);
  if (!comms_.empty()) DropGraphs(*device_);
  for (NcclComm comm : comms_) Check(api_->CommFinalize(comm), comm, "ncclCommFinalize");
  for (NcclComm comm : comms_) AwaitReady(comm, [] { return "ncclCommFinalize"; });
  while (!comms_.empty()) {
    const NcclResult result = api_->CommDestroy(comms_.front());
    comms_.pop_front();
    Check(result, nullptr, "ncclCommDestroy");
  }
}

// An abort stops its own communicator's kernels, and then waits for the stream. A kernel of another
// communicator may be stuck in front of them, so all aborts must begin before any of them waits.
// The launch has failed already, so an error here would add nothing.
void NcclRank::AbortAll() {
  if (comms_.empty()) return;
  DropGraphs(*device_);
  int version = 0;
  api_->GetVersion(&version);
  const bool grouped = version >= kNcclWithGroupedAbort;
  std::vector<std::jthread> threads;
  if (grouped) api_->GroupStart();
  for (NcclComm comm : comms_) {
    if (comm == nullptr) continue;
    if (grouped) {
      api_->CommAbort(comm);
    } else {
      threads.emplace_back(api_->CommAbort, comm);
    }
  }
  if (grouped) api_->GroupEnd();
  threads.clear();
  comms_.clear();
  enqueued_.clear();
}

}  // namespace weft::internal
