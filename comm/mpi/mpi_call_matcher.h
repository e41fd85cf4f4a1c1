#pragma once

#include "weft/comm/mpi/mpi_rank_monitor.h"
#include "weft/comm/mpi/tag_generator.h"

namespace weft::internal {

// Compares the calls of processes through empty messages, whose tags hash the call. A message
// arrives only if both ends made the same call. A collective costs one barrier, which is about
// log2(members) messages from each member.
class MpiCallMatcher final : public CallMatcher {
 public:
  // Blocks until all members have called it.
  MpiCallMatcher(MpiSession& session, Monitor& monitor, const GroupSequence& sequence, Device& device);
  ~MpiCallMatcher() override;

  Work Start(const CollectiveCall& call) override;

 private:
  Monitor& monitor_;
  std::shared_ptr<const GroupId> group_;
  MpiGroupContext context_;
  TagGenerator tags_;
};

}  // namespace weft::internal
