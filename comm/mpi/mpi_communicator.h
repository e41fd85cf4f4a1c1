#pragma once

#include "weft/comm/communicator.h"
#include "weft/comm/mpi/monitor.h"
#include "weft/comm/mpi/tags.h"

namespace weft::internal {

// Moves CPU tensors between processes. In a collective each member hears from all the others,
// directly or not, under tags that hash the call. So it ends only if their calls match.
class MpiCommunicator final : public Communicator {
 public:
  // Blocks until all of `ranks` are making it. No message is longer than `message_bytes`.
  MpiCommunicator(Session& session, Monitor& monitor, std::span<const int> ranks, Device& device,
                  int64_t message_bytes);
  ~MpiCommunicator() override;

  std::span<const int> ranks() const override { return route_.ranks; }
  int index() const override { return route_.index; }
  Work Start(const Collective& collective) override;
  void Run(const Collective& collective) override;
  void Abort() override;

 private:
  void Post(const Collective& collective, const Call& call, Operation& operation);
  void PostExchange(const Collective& collective, const Call& call, Operation& operation);
  void PostSignalsForEmptyShards(const Call& call, Operation& operation);

  Monitor& monitor_;
  GroupLog log_;
  MpiRoute route_;
  Tags tags_;
};

}  // namespace weft::internal
