#include "weft/comm/mpi/mpi_communicator.h"

#include <algorithm>
#include <map>

#include "weft/comm/collective_arguments.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft::internal {
namespace {

using enum CollectiveKind;

int64_t TileBytes(int64_t message_bytes, size_t members) {
  // A round stages at most one tile to and one from each member.
  return std::min<int64_t>(message_bytes, kStagingBytes / (2 * members));
}

}  // namespace

MpiCommunicator::MpiCommunicator(MpiSession& session, MpiRankMonitor& monitor,
                                 std::span<const int> ranks, Device& device, int64_t message_bytes)
    : monitor_(monitor),
      sequence_(ranks, device.kind(), session.rank()),
      context_{session.MakeGroup(ranks), device,
               sequence_.id->ranks,      sequence_.index,
               sequence_.id->hash,       TileBytes(message_bytes, ranks.size())},
      tags_(session.largest_tag()) {}

MpiCommunicator::~MpiCommunicator() { monitor_.engine().DropBackground(); }

Work MpiCommunicator::Start(const Collective& collective) {
  const CollectiveCall& call = monitor_.Record(sequence_, collective);
  auto pending = std::make_shared<PendingCollective>(context_);
  Post(collective, call, *pending);
  return monitor_.engine().RunInBackground(std::move(pending), call);
}

void MpiCommunicator::Run(const Collective& collective) {
  const CollectiveCall& call = monitor_.Record(sequence_, collective);
  PendingCollective pending(context_);
  Post(collective, call, pending);
  monitor_.engine().Finish(pending, call);
}

void MpiCommunicator::Abort() { monitor_.Abort(AbortHeadline(ranks()[index()], ranks())); }

void MpiCommunicator::Post(const Collective& collective, const CollectiveCall& call,
                           PendingCollective& pending) {
  const int self = index();
  tags_.Begin(call);
  if (call.kind == kAllReduce) {
    return pending.Add(MakeAllReduce(context_, call.op, collective.sends[0], collective.receives[0],
                                     tags_.Between(call, self)));
  }
  // The root of a broadcast hears from nobody else, and the others only from the root.
  if (call.kind == kBarrier || call.kind == kBroadcast)
    pending.Add(MakeBarrier(context_, tags_.OfBarrier(call)));
  if (call.kind == kBarrier) return;
  if (call.pairwise()) PostSignalsForEmptyShards(call, pending);
  if (call.kind == kReduceScatter) {
    return pending.Add(MakeReduceScatter(context_, call.op, collective.sends,
                                         collective.receives[0], tags_.Between(call, self)));
  }

  const auto transfer = [&](int peer, bool sends, std::span<const Tensor> tensors) {
    const Tensor& tensor = tensors[tensors.size() == 1 ? 0 : peer];
    if (tensor.elements() == 0) return;
    pending.Add(MakePointToPoint(context_, peer, sends, {{tensor, tags_.Between(call, peer)}}));
  };
  if (call.kind == kExchange) {
    PostExchange(collective, call, pending);
  } else {
    for (int distance = 1; distance < size(); ++distance) {
      const int to = (self + distance) % size(), from = (self + size() - distance) % size();
      if (call.kind != kBroadcast || from == call.root) transfer(from, false, collective.receives);
      if (!collective.sends.empty()) transfer(to, true, collective.sends);
    }
  }
  const std::vector<kernels::CopyPair> own = CopiesToSelf(collective, self);
  if (!own.empty()) context_.device.Run(kernels::CopyAll{own});
}

// A member that wrongly takes a shard for empty would otherwise not wait for its owner.
void MpiCommunicator::PostSignalsForEmptyShards(const CollectiveCall& call,
                                                PendingCollective& pending) {
  std::vector<Signal> signals;
  for (int peer = 0; peer < size(); ++peer) {
    for (const bool sends : {false, true}) {
      const MessageSpec& part = sends ? call.SentTo(peer) : call.ReceivedFrom(peer);
      if (peer != index() && part.shape.product() == 0)
        signals.push_back({peer, sends, tags_.Between(call, peer)});
    }
  }
  if (!signals.empty()) pending.Add(MakeSignals(std::move(signals)));
}

void MpiCommunicator::PostExchange(const Collective& collective, const CollectiveCall& call,
                                   PendingCollective& pending) {
  for (const bool sends : {false, true}) {
    const std::vector<MessageSpec>& parts = sends ? call.sends : call.receives;
    std::map<int, std::vector<TaggedTensor>> by_peer;
    for (size_t i = 0; i < parts.size(); ++i) {
      const MessageSpec& part = parts[i];
      if (part.number == 0) continue;
      by_peer[part.peer].push_back({sends ? collective.sends[i] : collective.receives[i],
                                    tags_.OfTransfer(call, part, sends)});
    }
    for (auto& [peer, tensors] : by_peer)
      pending.Add(MakePointToPoint(context_, peer, sends, std::move(tensors)));
  }
}

}  // namespace weft::internal
