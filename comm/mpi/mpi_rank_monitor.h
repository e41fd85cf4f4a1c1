#pragma once

#include <atomic>
#include <mutex>

#include "weft/comm/check/rank_monitor.h"
#include "weft/comm/host_message_queue.h"
#include "weft/comm/mpi/failure_detector.h"
#include "weft/comm/mpi/control_channel.h"
#include "weft/comm/mpi/pending_collective.h"
#include "weft/comm/mpi/mpi_session.h"
#include "weft/comm/mpi/sigterm_handler.h"
#include "weft/comm/stopwatch.h"

namespace weft::internal {

// Runs every wait of one process. While it waits it moves started calls along, serves the host
// channel, and keeps rank 0's Judge informed. If the launch must end and rank 0 does not answer, it
// judges itself. There is no thread: a process that is computing answers nobody.
class Monitor final : public RankMonitor, private HostChannel {
 public:
  Monitor(MpiSession& session, double timeout_seconds);

  HostChannel& host() override { return *this; }
  const CollectiveCall& Record(GroupSequence& sequence, const Collective& collective) override;
  std::unique_ptr<CallMatcher> MakeMatcher(const GroupSequence& sequence, Device& device) override;
  void Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe) override;
  void Abort(const std::string& headline) override;
  [[noreturn]] void Fail(const std::string& headline) override;

  // Has every wait move `pending` along, until the work that this returns finishes it.
  Work RunInBackground(std::shared_ptr<PendingCollective> pending, const CollectiveCall& call);
  void Finish(PendingCollective& pending, const CollectiveCall& call);
  void DropOperations() { background_.clear(); }

  // Collective. Throws unless the journals of all processes balance.
  void Verify();
  // Collective. The program has ended, with `exception` unless null. Returns if it has succeeded
  // everywhere, and otherwise throws the same error in all processes, or ends them all.
  void Conclude(const std::exception_ptr& exception);

 private:
  enum class Note : char { kHostMessage, kStatus, kSurvey, kVerdict };
  struct Wait {
    absl::FunctionRef<Awaited()> describe;
    const PendingCollective* pending = nullptr;
    bool for_device = false;
  };
  class Ticket;
  class WaitScope;

  void Send(int to, std::string_view tag, std::string message) override;
  std::string Receive(int from, std::string_view tag) override;

  void Await(absl::FunctionRef<bool()> ready, const Wait& wait);
  void AdvanceBackground();
  // Does the chores if they are due, and throws if the launch has failed.
  void CheckIn();
  void DoChores();
  void AwaitVerdict();
  [[noreturn]] void ThrowVerdict() const;

  void Post(int to, Note note, std::string_view body);
  void PumpLink();
  void Read(int from, Note note, std::string_view body);
  ProcessStatus OwnStatus() const;
  void AppointJudge(double answer_timeout);
  void Announce(const LaunchOutcome& outcome);

  MpiSession& session_;
  const double timeout_seconds_;
  DeadlineClock clock_;
  const SigtermHandler termination_;
  ControlChannel link_;
  HostMessageQueue inbox_;
  FlightRecorder recorder_;
  std::vector<std::shared_ptr<PendingCollective>> background_;

  const Wait* wait_ = nullptr;
  int64_t progress_ = 0, unread_messages_ = 0;
  int64_t last_chores_ = 0;
  double last_device_wait_ = 0;
  RankReport ending_;
  std::string failure_;

  std::mutex abort_mutex_;
  std::string abort_headline_;
  std::atomic<bool> aborted_ = false;

  std::optional<FailureDetector> judge_;
  double takeover_time_ = 0;  // When to give up on a judge of a lower rank.
  std::optional<LaunchOutcome> verdict_;
  bool gave_verdict_ = false;
};

}  // namespace weft::internal
