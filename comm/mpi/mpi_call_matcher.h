#pragma once

#include "weft/comm/check/rank_monitor.h"
#include "weft/comm/mpi/progress_engine.h"
#include "weft/comm/mpi/tag_generator.h"

namespace weft::internal {

// Compares the calls of processes through empty messages, whose tags hash the call. A message
// arrives only if both ends made the same call. A collective costs one barrier, which is about
// log2(members) messages from each member.
class MpiCallMatcher final : public CallMatcher {
 public:
  // Blocks until all members have called it.
  MpiCallMatcher(MpiSession& session, ProgressEngine& engine, const GroupSequence& sequence,
                 Device& device);
  ~MpiCallMatcher() override;

  Work Start(const CollectiveCall& call) override;

 private:
  ProgressEngine& engine_;
  std::shared_ptr<const GroupId> group_;
  MpiGroupContext context_;
  TagGenerator tags_;
};

}  // namespace weft::internal
