#include "weft/comm/mpi/mpi_rank_monitor.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <ctime>

#include "weft/comm/mpi/mpi_call_matcher.h"

namespace weft::internal {
namespace {

// A wait in which nothing has happened for this long is reported to the judge.
constexpr double kSecondsToReportWait = 0.2;
// How long a judge waits for answers. After SIGTERM a launcher allows only about a second.
constexpr double kPatience = 2, kPatienceWhenTerminated = 0.2;
// How long a process that cannot go on waits for word from a judge.
constexpr double kSecondsToTakeOver = kGraceSeconds + 1;
// How long processes get to unwind after a failure, if all answered the judge and if not.
constexpr double kSecondsToUnwind = 10, kSecondsToUnwindIfSilent = 2;

constexpr std::string_view kVerifyTag = "weft.verify";

// Changes every few milliseconds, and is cheap enough to read in every call.
int64_t CoarseTime() {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

class Monitor::Ticket final : public Work::Pending {
 public:
  Ticket(Monitor& monitor, std::shared_ptr<PendingCollective> pending, const CollectiveCall& call)
      : monitor_(monitor), operation_(std::move(pending)), call_(call) {}

  void Wait() override { monitor_.Finish(*operation_, call_); }

 private:
  Monitor& monitor_;
  std::shared_ptr<PendingCollective> operation_;
  CollectiveCall call_;
};

// Makes a wait the one that statuses tell of.
class Monitor::WaitScope {
 public:
  WaitScope(Monitor& monitor, const Wait& wait) : monitor_(monitor) {
    monitor.wait_ = &wait;
    ++monitor.progress_;
  }
  ~WaitScope() { monitor_.wait_ = nullptr; }

 private:
  Monitor& monitor_;
};

Monitor::Monitor(MpiSession& session, double timeout_seconds)
    : session_(session), timeout_seconds_(timeout_seconds), link_(session.comm()) {
  ending_.state = RankReport::State::kRunning;
  if (session.rank() == 0) AppointJudge(kPatience);
}

const CollectiveCall& Monitor::Record(GroupSequence& sequence, const Collective& collective) {
  CheckIn();
  return recorder_.Record(sequence, collective);
}

std::unique_ptr<CallMatcher> Monitor::MakeMatcher(const GroupSequence& sequence, Device& device) {
  return std::make_unique<MpiCallMatcher>(session_, *this, sequence, device);
}

void Monitor::Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe) {
  const Wait wait = {.describe = describe, .for_device = true};
  const WaitScope scope(*this, wait);
  AdvanceBackground();
  CheckIn();
  if (seconds_waited > timeout_seconds_)
    Fail(TimeoutHeadline(session_.rank(), describe(), timeout_seconds_));
  const double earlier = std::exchange(last_device_wait_, seconds_waited);
  if (earlier <= kSecondsToReportWait && seconds_waited > kSecondsToReportWait) {
    Post(0, Note::kStatus, Encode(OwnStatus()));
  }
}

void Monitor::Abort(const std::string& headline) {
  const std::lock_guard lock(abort_mutex_);
  if (!aborted_) abort_headline_ = headline;
  aborted_ = true;
}

void Monitor::Fail(const std::string& headline) {
  if (!verdict_) {
    failure_ = headline;
    AwaitVerdict();
  }
  ThrowVerdict();
}

Work Monitor::RunInBackground(std::shared_ptr<PendingCollective> pending, const CollectiveCall& call) {
  background_.push_back(pending);
  return Work(std::make_unique<Ticket>(*this, std::move(pending), call));
}

void Monitor::Finish(PendingCollective& pending, const CollectiveCall& call) {
  const auto ready = [&] {
    progress_ += pending.Advance();
    return pending.done();
  };
  const auto describe = [&] {
    std::vector<OpenMessage> open;
    pending.ListOpen(open);
    Awaited awaited = {format_as(call)};
    for (const OpenMessage& message : open) awaited.ranks.push_back(message.peer);
    std::ranges::sort(awaited.ranks);
    awaited.ranks.erase(std::unique(awaited.ranks.begin(), awaited.ranks.end()),
                        awaited.ranks.end());
    return awaited;
  };
  Await(ready, {.describe = describe, .pending = &pending});
  // The list must not keep the operation's tensors past its wait.
  if (!background_.empty()) AdvanceBackground();
}

void Monitor::Send(int to, std::string_view tag, std::string message) {
  CheckHostPeer(to, session_.size());
  CheckIn();
  Post(to, Note::kHostMessage, fmt::format("{} {}{}", tag.size(), tag, message));
  ++unread_messages_;
}

std::string Monitor::Receive(int from, std::string_view tag) {
  CheckHostPeer(from, session_.size());
  const auto ready = [&] {
    if (!inbox_.Has(from, tag)) PumpLink();
    return inbox_.Has(from, tag);
  };
  const auto describe = [&] { return AwaitedMessage(from, tag); };
  Await(ready, {.describe = describe});
  return inbox_.Take(from, tag);
}

void Monitor::Await(absl::FunctionRef<bool()> ready, const Wait& wait) {
  const WaitScope scope(*this, wait);
  // A short wait reads no clock.
  const int tries = session_.oversubscribed() ? 1 : 512;
  std::optional<double> start;
  double last_news = 0;
  int64_t progress_seen = -1;
  bool reported = false;
  while (true) {
    for (int i = 0; i < tries; ++i) {
      if (ready()) return;
      if (!background_.empty()) AdvanceBackground();
    }
    CheckIn();
    const double now = clock_.seconds();
    if (!start) start = now;
    if (std::exchange(progress_seen, progress_) != progress_) {
      last_news = now;
      reported = false;
    }
    if (now - *start > timeout_seconds_ && !ready()) {
      Fail(TimeoutHeadline(session_.rank(), wait.describe(), timeout_seconds_));
    }
    if (now - last_news > kSecondsToReportWait && !std::exchange(reported, true)) {
      Post(0, Note::kStatus, Encode(OwnStatus()));
    }
    Backoff(now - last_news);
  }
}

void Monitor::AdvanceBackground() {
  for (const std::shared_ptr<PendingCollective>& pending : background_) progress_ += pending->Advance();
  std::erase_if(background_, [](const auto& pending) { return pending->done(); });
}

void Monitor::CheckIn() {
  const int64_t time = CoarseTime();
  if (time != last_chores_ && !verdict_) {
    last_chores_ = time;
    DoChores();
    if (!failure_.empty()) Fail(failure_);
  }
  if (aborted_) Fail(abort_headline_);
  if (verdict_) ThrowVerdict();
}

void Monitor::DoChores() {
  PumpLink();
  if (termination_.received() && failure_.empty()) {
    failure_ = fmt::format(
        "rank {} was told to terminate{}, as when another rank has been killed", session_.rank(),
        wait_ != nullptr ? fmt::format(" while waiting {}", wait_->describe()) : "");
    AppointJudge(kPatienceWhenTerminated);
  }
  if (judge_ && !verdict_) {
    if (const std::optional<LaunchOutcome> outcome = judge_->Evaluate(clock_.seconds()))
      Announce(*outcome);
  }
}

void Monitor::AwaitVerdict() {
  const double start = clock_.seconds();
  takeover_time_ = start + kSecondsToTakeOver;
  if (!verdict_) Post(0, Note::kStatus, Encode(OwnStatus()));
  while (!verdict_) {
    DoChores();
    // Having returned is no reason for haste: the others may have hours of work left.
    const bool failing = !failure_.empty() || ending_.state == RankReport::State::kThrew;
    if (failing && !judge_ && clock_.seconds() > takeover_time_) AppointJudge(kPatience);
    Backoff(clock_.seconds() - start);
  }
}

void Monitor::ThrowVerdict() const {
  throw Error(Error::Kind::kRunFailed,
              verdict_->error ? verdict_->error->what() : "the launch is over");
}

void Monitor::Post(int to, Note note, std::string_view body) {
  link_.Send(to, static_cast<char>(note) + std::string(body));
}

void Monitor::PumpLink() {
  link_.Pump([&](int from, std::string_view bytes) {
    Read(from, static_cast<Note>(bytes[0]), bytes.substr(1));
  });
}

void Monitor::Read(int from, Note note, std::string_view body) {
  if (verdict_) return;
  switch (note) {
    case Note::kHostMessage: {
      const size_t tag_start = body.find(' ') + 1,
                   tag_size = std::stoul(std::string(body.substr(0, tag_start)));
      inbox_.Put(from, body.substr(tag_start, tag_size),
                 std::string(body.substr(tag_start + tag_size)));
      --unread_messages_;
      ++progress_;
      break;
    }
    case Note::kStatus:
      if (judge_) judge_->UpdateStatus(from, DecodeStatus(body), clock_.seconds());
      break;
    case Note::kSurvey: {
      if (from < session_.rank()) {
        judge_.reset();
        takeover_time_ = clock_.seconds() + kSecondsToTakeOver;
      }
      ProcessStatus status = OwnStatus();
      status.probe = std::stoll(std::string(body));
      Post(from, Note::kStatus, Encode(status));
      break;
    }
    case Note::kVerdict:
      verdict_.emplace();
      if (!body.empty())
        verdict_->error = Error(static_cast<Error::Kind>(body[0]), std::string(body.substr(1)));
      break;
  }
}

ProcessStatus Monitor::OwnStatus() const {
  ProcessStatus status = {.report = ending_,
                   .failure = failure_,
                   .balance = recorder_.balance(),
                   .progress = progress_,
                   .unread_messages = unread_messages_};
  status.report.recent = recorder_.Recent();
  if (wait_ == nullptr) return status;
  status.report.state = RankReport::State::kWaiting;
  status.report.awaited = wait_->describe();
  status.waits_for_device = wait_->for_device;
  std::vector<OpenMessage> open;
  if (wait_->pending != nullptr) wait_->pending->ListOpen(open);
  for (const std::shared_ptr<PendingCollective>& pending : background_) pending->ListOpen(open);
  for (const OpenMessage& message : open)
    (message.sends ? status.sends : status.receives).push_back(message.key);
  return status;
}

void Monitor::AppointJudge(double answer_timeout) {
  judge_.emplace(session_.size(), answer_timeout, [this](int64_t probe) {
    for (int rank = 0; rank < session_.size(); ++rank)
      Post(rank, Note::kSurvey, std::to_string(probe));
  });
  judge_->UpdateStatus(session_.rank(), OwnStatus(), clock_.seconds());
}

void Monitor::Announce(const LaunchOutcome& outcome) {
  std::string body;
  if (outcome.error)
    body = static_cast<char>(outcome.error->kind()) + std::string(outcome.error->what());
  if (termination_.received() && outcome.error) {
    std::fprintf(stderr, "weft: %s\n", outcome.error->what());
    std::fflush(nullptr);
    std::raise(SIGTERM);
  }
  for (int rank = 0; rank < session_.size(); ++rank) {
    if (rank != session_.rank()) Post(rank, Note::kVerdict, body);
  }
  verdict_ = outcome;
  gave_verdict_ = true;
}

void Monitor::Verify() {
  if (session_.rank() != 0) {
    Send(0, kVerifyTag, std::to_string(recorder_.balance()));
    Receive(0, kVerifyTag);
    return;
  }
  uint64_t balance = recorder_.balance();
  for (int rank = 1; rank < session_.size(); ++rank)
    balance += std::stoull(Receive(rank, kVerifyTag));
  if (balance != 0) Fail(std::string(kUnbalancedHeadline));
  for (int rank = 1; rank < session_.size(); ++rank) Send(rank, kVerifyTag, "");
}

void Monitor::Conclude(const std::exception_ptr& exception) {
  const bool threw_by_itself = exception != nullptr && !verdict_;
  ending_.End(exception);
  if (aborted_ && failure_.empty()) failure_ = abort_headline_;
  AwaitVerdict();

  const std::optional<Error>& error = verdict_->error;
  if (error) session_.KeepCommunicators();
  // The judge gives up first, so that the error is printed once.
  double limit = gave_verdict_ ? kSecondsToUnwind : 2 * kSecondsToUnwind;
  if (verdict_->someone_silent) limit = kSecondsToUnwindIfSilent;
  if (!error) limit = std::max(limit, timeout_seconds_);
  for (DeadlineClock waited; !link_.Drain(); Backoff(waited.seconds())) {
    if (waited.seconds() < limit) continue;
    session_.EndJob(error.value_or(Error(
        Error::Kind::kRunFailed, TimeoutHeadline(session_.rank(), {"the end of Launch"}, limit))));
  }
  if (!error) return;
  try {
    if (threw_by_itself) std::rethrow_exception(exception);
  } catch (const Error&) {
    // The verdict says the same, and who threw it. Other exceptions keep their type.
  }
  throw *error;
}

}  // namespace weft::internal
