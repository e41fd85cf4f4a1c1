#include "weft/comm/mpi/mpi_matcher.h"

namespace weft::internal {

MpiMatcher::MpiMatcher(Session& session, Monitor& monitor, const GroupLog& log, Device& device)
    : monitor_(monitor),
      group_(log.name),
      route_{session.MakeGroup(group_->ranks), device, group_->ranks, log.index, group_->hash},
      tags_(session.largest_tag()) {}

MpiMatcher::~MpiMatcher() { monitor_.DropOperations(); }

Work MpiMatcher::Start(const Call& call) {
  tags_.Begin(call);
  auto operation = std::make_shared<Operation>(route_);
  std::vector<Signal> signals;
  if (call.kind == CollectiveKind::kExchange) {
    for (const bool sends : {false, true}) {
      for (const Part& part : sends ? call.sends : call.receives) {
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
    operation->Add(BarrierLane(route_, tags_.OfBarrier(call)));
  }
  if (!signals.empty()) operation->Add(SignalLane(std::move(signals)));
  return monitor_.RunInBackground(std::move(operation), call);
}

}  // namespace weft::internal
