#include "weft/comm/mpi/mpi_rank_monitor.h"

#include "weft/comm/mpi/mpi_call_matcher.h"

namespace weft::internal {

MpiRankMonitor::MpiRankMonitor(MpiSession& session, double timeout_seconds)
    : session_(session),
      channel_(session.comm()),
      failures_(session, channel_, [this](ProcessStatus& status) { Describe(status); }),
      engine_(session, failures_, timeout_seconds),
      host_(session.size(), channel_, failures_, engine_) {}

const CollectiveCall& MpiRankMonitor::Record(GroupSequence& sequence,
                                             const Collective& collective) {
  failures_.Check();
  return recorder_.Record(sequence, collective);
}

std::unique_ptr<CallMatcher> MpiRankMonitor::MakeMatcher(const GroupSequence& sequence,
                                                         Device& device) {
  return std::make_unique<MpiCallMatcher>(session_, engine_, sequence, device);
}

void MpiRankMonitor::Verify() {
  constexpr std::string_view kTag = "weft.verify";
  if (session_.rank() != 0) {
    host_.Send(0, kTag, std::to_string(recorder_.balance()));
    host_.Receive(0, kTag);
    return;
  }
  uint64_t balance = recorder_.balance();
  for (int rank = 1; rank < session_.size(); ++rank) {
    balance += std::stoull(host_.Receive(rank, kTag));
  }
  if (balance != 0) Fail(std::string(kUnbalancedHeadline));
  for (int rank = 1; rank < session_.size(); ++rank) host_.Send(rank, kTag, "");
}

void MpiRankMonitor::Describe(ProcessStatus& status) const {
  status.report.recent = recorder_.Recent();
  status.balance = recorder_.balance();
  status.unread_messages = host_.unread_messages();
  engine_.Describe(status);
}

}  // namespace weft::internal
