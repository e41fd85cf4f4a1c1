#include "weft/comm/check/report.h"

#include <algorithm>

#include "weft/comm/check/collective_checker.h"
#include "weft/comm/rank_list.h"

namespace weft::internal {
namespace {

using State = RankReport::State;

std::string FormatState(const RankReport& report) {
  switch (report.state) {
    case State::kSilent:
      return "no answer (busy, stalled or dead)";
    case State::kRunning:
      return "running, not waiting for any rank";
    case State::kWaiting:
      return fmt::format("waiting {}", report.awaited);
    case State::kReturned:
      return "returned";
    case State::kThrew:
      break;
  }
  return "threw: " + report.message;
}

}  // namespace

std::string format_as(const Awaited& awaited) {
  if (awaited.ranks.empty()) return "in " + awaited.what;
  return fmt::format("for {} in {}", FormatRanks(awaited.ranks), awaited.what);
}

Awaited AwaitedMessage(int from, std::string_view tag) {
  return {fmt::format("a host-channel receive of {:?}", tag), {from}};
}

void RankReport::End(const std::exception_ptr& exception) {
  state = exception == nullptr ? State::kReturned : State::kThrew;
  if (exception == nullptr) return;
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    message = error.what();
    kind = error.kind();
  } catch (const std::exception& error) {
    message = error.what();
  } catch (...) {
    message = "an exception that is not a std::exception";
  }
}

std::optional<std::string> FindMismatch(std::span<const RankReport> reports) {
  CollectiveChecker checker;
  for (const RankReport& report : reports) {
    for (const CollectiveCall& call : report.recent) checker.Add(call);
  }
  return checker.Mismatch();
}

std::string WithReports(std::string_view headline, std::span<const RankReport> reports) {
  constexpr size_t kCallsShown = 4;
  RanksByText lines;
  for (int rank = 0; rank < std::ssize(reports); ++rank) {
    const std::vector<CollectiveCall>& recent = reports[rank].recent;
    std::string text = FormatState(reports[rank]);
    for (size_t i = recent.size() - std::min(recent.size(), kCallsShown); i < recent.size(); ++i) {
      text += fmt::format("\n    called {}", recent[i]);
    }
    lines.Add(rank, std::move(text));
  }
  return fmt::format("{}\n  {}", headline, lines.Format(": ", "\n  "));
}

std::string DeadlockHeadline(int rank, const Awaited& awaited) {
  return fmt::format("deadlock: rank {} waits {}", rank, awaited);
}

std::string TimeoutHeadline(int rank, const Awaited& awaited, double seconds) {
  return fmt::format("timed out after {} s: rank {} waits {}", seconds, rank, awaited);
}

std::string AbortHeadline(int rank, std::span<const int> group) {
  return fmt::format("rank {} aborted the communicator of {}", rank, FormatRanks(group));
}

Error ErrorOfThrow(int rank, std::span<const RankReport> reports) {
  const RankReport& first = reports[rank];
  std::vector<int> alike;
  bool others_waited = false;
  for (int i = 0; i < std::ssize(reports); ++i) {
    if (reports[i].state == State::kThrew && reports[i].message == first.message)
      alike.push_back(i);
    others_waited |= reports[i].state == State::kWaiting;
  }
  if (alike.size() == reports.size()) return {first.kind, first.message};
  const std::string headline = fmt::format("{}: {}", FormatRanks(alike), first.message);
  return {first.kind, others_waited ? WithReports(headline, reports) : headline};
}

void RanksByText::Add(int rank, std::string text) { ranks_[std::move(text)].push_back(rank); }

std::string RanksByText::Format(std::string_view infix, std::string_view separator) const {
  constexpr size_t kMostTexts = 16;
  std::vector<std::pair<std::vector<int>, std::string_view>> entries;
  for (const auto& [text, ranks] : ranks_) {
    entries.emplace_back(ranks, text);
    std::ranges::sort(entries.back().first);
  }
  std::ranges::sort(entries);
  std::string result;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i > 0) result += separator;
    if (i == kMostTexts) return fmt::format("{}and {} more", result, entries.size() - i);
    result += fmt::format("{}{}{}", FormatRanks(entries[i].first), infix, entries[i].second);
  }
  return result;
}

}  // namespace weft::internal
