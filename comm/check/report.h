#pragma once

#include <exception>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "weft/base/error.h"
#include "weft/comm/check/collective_call.h"

// A launch fails with these messages, which are the same on every back end.
namespace weft::internal {

// What a rank is waiting for.
struct Awaited {
  std::string what;
  std::vector<int> ranks;  // It is empty if they are not known.
};

// "for rank 1 in barrier #2 of ranks 0,1".
std::string format_as(const Awaited& awaited);

// Describes a receive on the host channel.
Awaited AwaitedMessage(int from, std::string_view tag);

// Says what one rank is doing. `awaited` is set if it waits, and `message` and `kind` if it threw.
struct RankReport {
  enum class State : uint8_t { kSilent, kRunning, kWaiting, kReturned, kThrew };

  State state = State::kSilent;
  Awaited awaited;
  std::string message;
  Error::Kind kind = Error::Kind::kRunFailed;
  std::vector<CollectiveCall> recent;

  // Records that the rank has ended. `exception` is null if it returned.
  void End(const std::exception_ptr& exception);
};

// In the functions below, `reports` is indexed by rank.

// Returns the first mismatch among the ranks' recent calls.
std::optional<std::string> FindMismatch(std::span<const RankReport> reports);

// Returns `headline`, followed by what each rank is doing and its last few collectives.
std::string WithReports(std::string_view headline, std::span<const RankReport> reports);

// These headlines report a wait of `rank` that cannot end, and one that did not end in time.
std::string DeadlockHeadline(int rank, const Awaited& awaited);
std::string TimeoutHeadline(int rank, const Awaited& awaited, double seconds);

// This headline reports a call of Communicator::Abort.
std::string AbortHeadline(int rank, std::span<const int> group);
// This headline is used when the flight recorders do not balance but no longer hold the calls at
// fault.
inline constexpr std::string_view kUnbalancedHeadline =
    "mismatched collectives: a call of one rank has no counterpart on another";

// After one rank throws, the others may go on for this long, or until all are blocked, since bad
// input usually makes each of them throw the same error.
inline constexpr double kGraceSeconds = 2;

// Returns the error of a launch in which `rank` was the first to throw. If all ranks threw the same
// message, the error is that message alone.
Error ErrorOfThrow(int rank, std::span<const RankReport> reports);

// Groups the ranks that have the same text, so that a message prints each text once.
class RanksByText {
 public:
  void Add(int rank, std::string text);
  // "ranks 0,1{infix}{text}{separator}rank 2{infix}{text}", cut short if long.
  std::string Format(std::string_view infix, std::string_view separator) const;

 private:
  std::map<std::string, std::vector<int>> ranks_;
};

}  // namespace weft::internal
