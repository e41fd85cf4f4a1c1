#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "weft/comm/mpi/process_status.h"

namespace weft::internal {

// Says how a launch of processes ends.
struct LaunchOutcome {
  std::optional<Error> error;
  // This is true if some process did not answer, and so is unlikely to receive the outcome.
  bool someone_silent = false;
};

// Decides, from the statuses of the processes, when a launch is over and with what error. It
// normally runs on rank 0. It does no I/O and reads no clock: the caller passes times, in seconds
// from any origin.
class FailureDetector {
 public:
  // `send_probe` asks every process to answer with its status, marked with the probe's number. The
  // last probe before a failure waits `answer_timeout` seconds for the answers.
  FailureDetector(int ranks, double answer_timeout, std::function<void(int64_t probe)> send_probe);

  void UpdateStatus(int rank, ProcessStatus status, double now);
  // The owner calls this repeatedly, until it returns the outcome.
  std::optional<LaunchOutcome> Evaluate(double now);

 private:
  void Probe(double now);
  bool AllAnswered() const;
  bool LooksStuck() const;
  bool ProveDeadlock(double now);
  std::vector<RankReport> Reports() const;
  LaunchOutcome BuildFailure();

  double answer_timeout_;
  std::function<void(int64_t)> send_probe_;
  std::vector<ProcessStatus> statuses_;
  std::vector<int64_t> answered_;  // This is the latest probe that each rank has answered.
  int64_t probe_ = 0;
  bool probe_open_ = false;
  double next_probe_ = 0, next_check_ = 0;
  bool statuses_changed_ = false;

  int64_t progress_ = -1;  // This is the sum of all ranks' progress at the last probe.
  // This counts the probes in a row that found the ranks stuck at that sum.
  int stuck_probes_ = 0;

  int first_to_throw_ = -1;
  double grace_end_ = 0;
  std::string failure_;
  std::optional<double> last_probe_deadline_;
};

}  // namespace weft::internal
