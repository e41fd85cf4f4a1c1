#pragma once

#include <absl/functional/function_ref.h>

#include "weft/comm/check/flight_recorder.h"
#include "weft/comm/check/report.h"
#include "weft/comm/host_channel.h"

namespace weft::internal {

// Compares one member's calls with the other members', on the host. NCCL needs this, since it would
// finish mismatched calls and leave garbage.
class CallMatcher {
 public:
  virtual ~CallMatcher() = default;

  // The member passes each of its calls in the group here, in order. The work ends once the call is
  // known to match, and throws if it does not. An exchange that only sends ends at once. Like any
  // call over MPI, it makes progress only while the members are inside a wait of weft's.
  [[nodiscard]] virtual Work Start(const CollectiveCall& call) = 0;
};

// Gives one rank the deadlines, the flight recorder and the failure handling of its launch, for a
// transport such as NCCL that has none of its own.
class RankMonitor {
 public:
  virtual ~RankMonitor() = default;

  virtual HostChannel& host() = 0;
  // Records a call in the rank's flight recorder. Throws if the launch has failed.
  virtual const CollectiveCall& Record(GroupSequence& sequence, const Collective& collective) = 0;
  // Collective: every member of the group must be about to call it.
  virtual std::unique_ptr<CallMatcher> MakeMatcher(const GroupSequence& sequence,
                                                   Device& device) = 0;
  // A waiting rank calls this repeatedly. It throws if the launch has failed or the wait has lasted
  // too long.
  virtual void Poll(double seconds_waited, absl::FunctionRef<Awaited()> describe) = 0;
  // Fails the launch. Any thread may call it.
  virtual void Abort(const std::string& headline) = 0;
  // Fails the launch, and throws.
  [[noreturn]] virtual void Fail(const std::string& headline) = 0;
};

}  // namespace weft::internal
