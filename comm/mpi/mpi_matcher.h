#pragma once

#include "weft/comm/mpi/monitor.h"
#include "weft/comm/mpi/tags.h"

namespace weft::internal {

// Compares the calls of processes through empty messages, which arrive only where the tags, and so
// the calls, agree. A collective takes a barrier, of about log2(members) messages from each member.
class MpiMatcher final : public CallMatcher {
 public:
  // Blocks until all members are making it.
  MpiMatcher(Session& session, Monitor& monitor, const GroupLog& log, Device& device);
  ~MpiMatcher() override;

  Work Start(const Call& call) override;

 private:
  Monitor& monitor_;
  std::shared_ptr<const GroupName> group_;
  MpiRoute route_;
  Tags tags_;
};

}  // namespace weft::internal
