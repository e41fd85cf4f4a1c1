#pragma once

#include "weft/comm/communicator.h"
#include "weft/comm/mpi/mpi_rank_monitor.h"
#include "weft/comm/mpi/tag_generator.h"

namespace weft::internal {

// Moves CPU tensors between processes. In a collective each member hears from all the others,
// directly or not, under tags that hash the call. A collective therefore ends only if the members'
// calls match.
class MpiCommunicator final : public Communicator {
 public:
  // Blocks until all of `ranks` have called it. No message is longer than `message_bytes`.
  MpiCommunicator(MpiSession& session, MpiRankMonitor& monitor, std::span<const int> ranks,
                  Device& device, int64_t message_bytes);
  ~MpiCommunicator() override;

  std::span<const int> ranks() const override { return context_.ranks; }
  int index() const override { return context_.index; }
  Work Start(const Collective& collective) override;
  void Run(const Collective& collective) override;
  void Abort() override;

 private:
  void Post(const Collective& collective, const CollectiveCall& call, PendingCollective& pending);
  void PostExchange(const Collective& collective, const CollectiveCall& call,
                    PendingCollective& pending);
  void PostSignalsForEmptyShards(const CollectiveCall& call, PendingCollective& pending);

  MpiRankMonitor& monitor_;
  GroupSequence sequence_;
  MpiGroupContext context_;
  TagGenerator tags_;
};

}  // namespace weft::internal
