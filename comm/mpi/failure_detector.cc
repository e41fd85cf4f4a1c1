#include "weft/comm/mpi/failure_detector.h"

#include <algorithm>
#include <set>

namespace weft::internal {
namespace {

using State = RankReport::State;

constexpr double kSecondsBetweenProbes = 0.4, kSecondsBetweenChecks = 0.1;
// Between the first and the last of this many probes, every process has polled for its messages
// again.
constexpr int kProbesToProveDeadlock = 3;

}  // namespace

FailureDetector::FailureDetector(int ranks, double answer_timeout,
                                 std::function<void(int64_t)> send_probe)
    : answer_timeout_(answer_timeout),
      send_probe_(std::move(send_probe)),
      statuses_(ranks),
      answered_(ranks) {}

void FailureDetector::UpdateStatus(int rank, ProcessStatus status, double now) {
  if (status.report.state == State::kThrew && first_to_throw_ < 0 && failure_.empty()) {
    first_to_throw_ = rank;
    grace_end_ = now + kGraceSeconds;
  }
  if (failure_.empty()) failure_ = status.failure;
  answered_[rank] = std::max(answered_[rank], status.probe);
  statuses_[rank] = std::move(status);
  statuses_changed_ = true;
}

std::optional<LaunchOutcome> FailureDetector::Evaluate(double now) {
  if (std::ranges::all_of(statuses_, &ProcessStatus::ended)) {
    uint64_t balance = 0;
    for (const ProcessStatus& status : statuses_) balance += status.balance;
    if (failure_.empty() && balance != 0) failure_ = kUnbalancedHeadline;
    return first_to_throw_ < 0 && failure_.empty() ? LaunchOutcome() : BuildFailure();
  }
  if (last_probe_deadline_) {
    return AllAnswered() || now > *last_probe_deadline_ ? std::optional(BuildFailure())
                                                        : std::nullopt;
  }
  if (statuses_changed_ && now >= next_check_ && failure_.empty()) {
    statuses_changed_ = false;
    next_check_ = now + kSecondsBetweenChecks;
    failure_ = FindMismatch(Reports()).value_or("");
  }
  if (!failure_.empty() || (first_to_throw_ >= 0 && now > grace_end_) || ProveDeadlock(now)) {
    last_probe_deadline_ = now + answer_timeout_;
    Probe(now);
  }
  return std::nullopt;
}

void FailureDetector::Probe(double now) {
  probe_open_ = true;
  next_probe_ = now + kSecondsBetweenProbes;
  send_probe_(++probe_);
}

bool FailureDetector::AllAnswered() const {
  return std::ranges::all_of(answered_, [&](int64_t probe) { return probe == probe_; });
}

// Returns whether the latest statuses show every process waiting or ended, and no message in
// flight.
bool FailureDetector::LooksStuck() const {
  int64_t unread = 0;
  for (const ProcessStatus& status : statuses_) {
    if (!status.ended() && (status.report.state != State::kWaiting || status.waits_for_device))
      return false;
    unread += status.unread_messages;
  }
  std::set<uint64_t> sends;
  for (const ProcessStatus& status : statuses_)
    sends.insert(status.sends.begin(), status.sends.end());
  return unread == 0 && std::ranges::none_of(statuses_, [&](const ProcessStatus& status) {
           return std::ranges::any_of(status.receives,
                                      [&](uint64_t key) { return sends.contains(key); });
         });
}

// The statuses are taken at different moments, so a single probe cannot prove a deadlock.
bool FailureDetector::ProveDeadlock(double now) {
  if (probe_open_) {
    if (!AllAnswered()) return false;
    probe_open_ = false;
    next_probe_ = now + kSecondsBetweenProbes;
    int64_t progress = 0;
    for (const ProcessStatus& status : statuses_) progress += status.progress;
    if (std::exchange(progress_, progress) != progress) stuck_probes_ = 0;
    stuck_probes_ = LooksStuck() ? stuck_probes_ + 1 : 0;
    return stuck_probes_ >= kProbesToProveDeadlock;
  }
  if (now >= next_probe_) {
    next_probe_ = now + kSecondsBetweenChecks;
    if (LooksStuck()) Probe(now);
  }
  return false;
}

std::vector<RankReport> FailureDetector::Reports() const {
  std::vector<RankReport> reports;
  for (const ProcessStatus& status : statuses_) reports.push_back(status.report);
  return reports;
}

LaunchOutcome FailureDetector::BuildFailure() {
  LaunchOutcome outcome;
  std::vector<RankReport> reports = Reports();
  for (size_t rank = 0; rank < reports.size(); ++rank) {
    if (statuses_[rank].ended() || answered_[rank] == probe_) continue;
    reports[rank].state = State::kSilent;
    outcome.someone_silent = true;
  }
  if (first_to_throw_ >= 0) {
    outcome.error = ErrorOfThrow(first_to_throw_, reports);
    return outcome;
  }
  std::string headline = FindMismatch(reports).value_or(failure_);
  for (int rank = 0; headline.empty() && rank < std::ssize(reports); ++rank) {
    if (reports[rank].state == State::kWaiting)
      headline = DeadlockHeadline(rank, reports[rank].awaited);
  }
  outcome.error = Error(Error::Kind::kRunFailed, WithReports(headline, reports));
  return outcome;
}

}  // namespace weft::internal
