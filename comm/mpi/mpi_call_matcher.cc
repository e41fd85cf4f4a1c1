#include "weft/comm/mpi/mpi_call_matcher.h"

namespace weft::internal {

MpiCallMatcher::MpiCallMatcher(MpiSession& session, ProgressEngine& engine,
                               const GroupSequence& sequence, Device& device)
    : engine_(engine),
      group_(sequence.id),
      context_{session.MakeGroup(group_->ranks), device, group_->ranks, sequence.index,
               group_->hash},
      tags_(session.largest_tag()) {}

MpiCallMatcher::~MpiCallMatcher() { engine_.DropBackground(); }

Work MpiCallMatcher::Start(const CollectiveCall& call) {
  tags_.Begin(call);
  auto pending = std::make_shared<PendingCollective>(context_);
  std::vector<Signal> signals;
  if (call.kind == CollectiveKind::kExchange) {
    for (const bool sends : {false, true}) {
      for (const MessageSpec& part : sends ? call.sends : call.receives) {
        if (part.number != 0)
          signals.push_back({part.peer, sends, tags_.OfTransfer(call, part, sends)});
      }
    }
  } else if (call.kind == CollectiveKind::kAllToAll) {
    for (int peer = 0; peer < call.members(); ++peer) {
      if (peer == call.index) continue;
      const int tag = tags_.Between(call, peer);
      signals.insert(signals.end(), {{peer, false, tag}, {peer, true, tag}});
    }
  } else {
    pending->Add(MakeBarrier(context_, tags_.OfBarrier(call)));
  }
  if (!signals.empty()) pending->Add(MakeSignals(std::move(signals)));
  return engine_.RunInBackground(std::move(pending), call);
}

}  // namespace weft::internal
