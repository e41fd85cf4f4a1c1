#include "weft/comm/mpi/failure_protocol.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <ctime>

namespace weft::internal {
namespace {

// A detector waits this long for answers. After SIGTERM a launcher allows only about a second.
constexpr double kAnswerTimeout = 2, kAnswerTimeoutAfterSigterm = 0.2;
// A process that cannot go on waits this long to hear from a detector.
constexpr double kSecondsToTakeOver = kGraceSeconds + 1;
// Processes get this long to unwind after a failure, and less if one did not answer the detector.
constexpr double kSecondsToUnwind = 10, kSecondsToUnwindIfSilent = 2;

// The result changes every few milliseconds, and is cheap enough to read in every call.
int64_t CoarseTime() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// The bytes are empty for a success, and otherwise hold the error's kind and its message.
std::string EncodeOutcome(const LaunchOutcome& outcome) {
  if (!outcome.error) return "";
  return static_cast<char>(outcome.error->kind()) + std::string(outcome.error->what());
}

LaunchOutcome DecodeOutcome(std::string_view bytes) {
  if (bytes.empty()) return {};
  return {Error(static_cast<Error::Kind>(bytes[0]), std::string(bytes.substr(1)))};
}

}  // namespace

FailureProtocol::FailureProtocol(MpiSession& session, ControlChannel& channel,
                                 std::function<void(ProcessStatus&)> describe)
    : session_(session), channel_(channel), describe_(std::move(describe)) {
  channel.Subscribe(ControlTopic::kStatus, [this](int from, std::string_view body) {
    if (detector_) detector_->UpdateStatus(from, DecodeStatus(body), Now());
  });
  channel.Subscribe(ControlTopic::kProbe,
                    [this](int from, std::string_view body) { AnswerProbe(from, body); });
  channel.Subscribe(ControlTopic::kOutcome, [this](int, std::string_view body) {
    outcome_ = DecodeOutcome(body);
    channel_.StopDelivering();
  });
  if (session.rank() == 0) StartDetector(kAnswerTimeout, {.report = report_});
}

void FailureProtocol::Check() {
  const int64_t time = CoarseTime();
  if (time != last_served_ && !outcome_) {
    last_served_ = time;
    Serve();
    if (!failure_.empty()) Fail(failure_);
  }
  if (aborted_) Fail(abort_headline_);
  if (outcome_) ThrowOutcome();
}

void FailureProtocol::ReportStatus() {
  channel_.Send(0, ControlTopic::kStatus, Encode(OwnStatus()));
}

void FailureProtocol::Abort(const std::string& headline) {
  const std::lock_guard lock(abort_mutex_);
  if (!aborted_) abort_headline_ = headline;
  aborted_ = true;
}

void FailureProtocol::Fail(const std::string& headline) {
  if (!outcome_) {
    failure_ = headline;
    AwaitOutcome();
  }
  ThrowOutcome();
}

void FailureProtocol::Serve() {
  channel_.Poll();
  if (sigterm_.received() && failure_.empty()) {
    ProcessStatus own = OwnStatus();
    const bool waiting = own.report.state == RankReport::State::kWaiting;
    own.failure = failure_ = fmt::format(
        "rank {} was told to terminate{}, as when another rank has been killed", session_.rank(),
        waiting ? fmt::format(" while waiting {}", own.report.awaited) : "");
    StartDetector(kAnswerTimeoutAfterSigterm, std::move(own));
  }
  if (!detector_ || outcome_) return;
  if (const std::optional<LaunchOutcome> outcome = detector_->Evaluate(Now())) Announce(*outcome);
}

void FailureProtocol::AwaitOutcome() {
  const double start = Now();
  takeover_time_ = start + kSecondsToTakeOver;
  if (!outcome_) ReportStatus();
  while (!outcome_) {
    Serve();
    // A process that has returned never takes over, since the others may have hours of work left.
    const bool failing = !failure_.empty() || report_.state == RankReport::State::kThrew;
    if (failing && !detector_ && Now() > takeover_time_) StartDetector(kAnswerTimeout, OwnStatus());
    Backoff(Now() - start);
  }
}

void FailureProtocol::ThrowOutcome() const {
  throw Error(Error::Kind::kRunFailed,
              outcome_->error ? outcome_->error->what() : "the launch is over");
}

ProcessStatus FailureProtocol::OwnStatus() const {
  ProcessStatus status = {.report = report_, .failure = failure_};
  describe_(status);
  return status;
}

void FailureProtocol::AnswerProbe(int from, std::string_view probe) {
  // Where several processes run a detector, the one with the lowest rank decides.
  if (from < session_.rank()) {
    detector_.reset();
    takeover_time_ = Now() + kSecondsToTakeOver;
  }
  ProcessStatus status = OwnStatus();
  status.probe = std::stoll(std::string(probe));
  channel_.Send(from, ControlTopic::kStatus, Encode(status));
}

void FailureProtocol::StartDetector(double answer_timeout, ProcessStatus own) {
  detector_.emplace(session_.size(), answer_timeout, [this](int64_t probe) {
    for (int rank = 0; rank < session_.size(); ++rank) {
      channel_.Send(rank, ControlTopic::kProbe, std::to_string(probe));
    }
  });
  detector_->UpdateStatus(session_.rank(), std::move(own), Now());
}

void FailureProtocol::Announce(const LaunchOutcome& outcome) {
  if (sigterm_.received() && outcome.error) {
    std::fprintf(stderr, "weft: %s\n", outcome.error->what());
    std::fflush(nullptr);
    std::raise(SIGTERM);
  }
  const std::string body = EncodeOutcome(outcome);
  for (int rank = 0; rank < session_.size(); ++rank) {
    if (rank != session_.rank()) channel_.Send(rank, ControlTopic::kOutcome, body);
  }
  outcome_ = outcome;
  announced_outcome_ = true;
  channel_.StopDelivering();
}

void FailureProtocol::Conclude(const std::exception_ptr& exception, double timeout_seconds) {
  const bool threw_by_itself = exception != nullptr && !outcome_;
  report_.End(exception);
  if (aborted_ && failure_.empty()) failure_ = abort_headline_;
  AwaitOutcome();

  const std::optional<Error>& error = outcome_->error;
  if (error) session_.KeepCommunicators();
  // The process that announced the outcome gives up first, so that the error is printed once.
  double limit = announced_outcome_ ? kSecondsToUnwind : 2 * kSecondsToUnwind;
  if (outcome_->someone_silent) limit = kSecondsToUnwindIfSilent;
  if (!error) limit = std::max(limit, timeout_seconds);
  for (DeadlineClock waited; !channel_.Drain(); Backoff(waited.seconds())) {
    if (waited.seconds() < limit) continue;
    session_.EndJob(error.value_or(Error(
        Error::Kind::kRunFailed, TimeoutHeadline(session_.rank(), {"the end of Launch"}, limit))));
  }
  if (!error) return;
  try {
    if (threw_by_itself) std::rethrow_exception(exception);
  } catch (const Error&) {
    // The outcome has the same message, and says who threw it. Other exceptions keep their type.
  }
  throw *error;
}

}  // namespace weft::internal
