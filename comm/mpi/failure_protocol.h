#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>

#include "weft/comm/mpi/control_channel.h"
#include "weft/comm/mpi/failure_detector.h"
#include "weft/comm/mpi/mpi_session.h"
#include "weft/comm/mpi/sigterm_handler.h"
#include "weft/comm/stopwatch.h"

namespace weft::internal {

// One process's side of the protocol by which all processes agree on how a launch ends. Each sends
// its status to the FailureDetector on rank 0, which sends the outcome to all. If the launch must
// end and rank 0 does not answer, the process starts a detector of its own.
//
// There is no thread, so a process that is computing answers nobody.
class FailureProtocol {
 public:
  // `describe` adds what the process is doing to a status that is about to be sent.
  FailureProtocol(MpiSession& session, ControlChannel& channel,
                  std::function<void(ProcessStatus&)> describe);

  // Serves control messages if a few milliseconds have passed since it last did, and throws if the
  // launch has failed. It is cheap enough for every call.
  void Check();
  // Sends this process's status to rank 0.
  void ReportStatus();
  // The process's waits read this clock too, which keeps it running between two checks.
  double Now() { return clock_.seconds(); }

  // These are RankMonitor's.
  void Abort(const std::string& headline);
  [[noreturn]] void Fail(const std::string& headline);

  // Collective: every process calls it when its program has ended, with a null `exception` if it
  // returned. This returns if the program has succeeded everywhere. Otherwise it throws the same
  // error in all processes, or ends them all.
  void Conclude(const std::exception_ptr& exception, double timeout_seconds);

 private:
  void Serve();
  void AwaitOutcome();
  [[noreturn]] void ThrowOutcome() const;
  ProcessStatus OwnStatus() const;

  void AnswerProbe(int from, std::string_view probe);
  void StartDetector(double answer_timeout, ProcessStatus own);
  void Announce(const LaunchOutcome& outcome);

  MpiSession& session_;
  ControlChannel& channel_;
  std::function<void(ProcessStatus&)> describe_;
  DeadlineClock clock_;
  const SigtermHandler sigterm_;
  int64_t last_served_ = 0;

  RankReport report_ = {.state = RankReport::State::kRunning};
  std::string failure_;  // This says why the process cannot go on, or is empty.

  std::mutex abort_mutex_;
  std::string abort_headline_;
  std::atomic<bool> aborted_ = false;

  std::optional<FailureDetector> detector_;
  double takeover_time_ = 0;  // The process gives up on a lower rank's detector at this time.
  std::optional<LaunchOutcome> outcome_;
  bool announced_outcome_ = false;
};

}  // namespace weft::internal
