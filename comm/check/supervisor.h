#pragma once

#include <absl/functional/function_ref.h>

#include "weft/comm/check/journal.h"
#include "weft/comm/check/report.h"
#include "weft/comm/host_channel.h"

namespace weft::internal {

// Compares one member's calls with the other members', on the host, for a transport that would
// finish calls that differ with garbage.
class CallMatcher {
 public:
  virtual ~CallMatcher() = default;

  // To be given each of the member's calls in the group, in order. The work ends once the call is
  // known to match, and throws if it does not. A send alone ends at once. Like any call over MPI,
  // it moves on only while the members are inside a wait of weft's.
  [[nodiscard]] virtual Work Start(const Call& call) = 0;
};

// What a launch does for a transport that has no deadlines, as NCCL.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  virtual HostChannel& host() = 0;
  // Notes a call in the rank's journal. Throws if the launch has failed.
  virtual const Call& Record(GroupLog& log, const Collective& collective) = 0;
  // Collective among the group's members, all of which must be about to call it.
  virtual std::unique_ptr<CallMatcher> MakeMatcher(const GroupLog& log, Device& device) = 0;
  // To be called again and again during a wait. Throws if the launch has failed or the wait has
  // lasted too long.
  virtual void Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe) = 0;
  // Fails the launch. Any thread may call it.
  virtual void Abort(const std::string& headline) = 0;
  // Fails the launch, and throws.
  [[noreturn]] virtual void Fail(const std::string& headline) = 0;
};

}  // namespace weft::internal
