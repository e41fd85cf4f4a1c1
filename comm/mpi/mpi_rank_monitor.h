#pragma once

#include "weft/comm/check/rank_monitor.h"
#include "weft/comm/mpi/mpi_host_channel.h"

namespace weft::internal {

// The RankMonitor of a process. It owns the flight recorder, the failure protocol, the progress
// engine and the host channel, and connects them.
class MpiRankMonitor final : public RankMonitor {
 public:
  MpiRankMonitor(MpiSession& session, double timeout_seconds);

  HostChannel& host() override { return host_; }
  const CollectiveCall& Record(GroupSequence& sequence, const Collective& collective) override;
  std::unique_ptr<CallMatcher> MakeMatcher(const GroupSequence& sequence, Device& device) override;
  void Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe) override {
    engine_.Poll(seconds_waited, describe);
  }
  void Abort(const std::string& headline) override { failures_.Abort(headline); }
  [[noreturn]] void Fail(const std::string& headline) override { failures_.Fail(headline); }

  FailureProtocol& failures() { return failures_; }
  ProgressEngine& engine() { return engine_; }

  // Collective: every process must call it. Throws unless their flight recorders balance.
  void Verify();

 private:
  void Describe(ProcessStatus& status) const;

  MpiSession& session_;
  FlightRecorder recorder_;
  ControlChannel channel_;
  FailureProtocol failures_;
  ProgressEngine engine_;
  MpiHostChannel host_;
};

}  // namespace weft::internal
