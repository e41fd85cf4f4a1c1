#pragma once

#include "weft/comm/communicator.h"
#include "weft/comm/nccl/nccl_rank.h"

namespace weft::internal {

// Moves GPU tensors with NCCL, on the device's communication stream. NCCL compares nothing, so the
// hosts compare each call while the GPUs run it, and Wait lets no kernel use its result before
// then.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(NcclRank& owner, NcclComm comm, GroupSequence sequence, Device& device,
                   std::unique_ptr<CallMatcher> matcher)
      : owner_(owner),
        comm_(comm),
        sequence_(std::move(sequence)),
        device_(device),
        matcher_(std::move(matcher)) {}

  std::span<const int> ranks() const override { return sequence_.id->ranks; }
  int index() const override { return sequence_.index; }
  Work Start(const Collective& collective) override;
  void Run(const Collective& collective) override { Start(collective).Wait(); }
  void Abort() override;

 private:
  class NcclWork;

  NcclRank& owner_;
  NcclComm comm_;
  GroupSequence sequence_;
  Device& device_;
  std::unique_ptr<CallMatcher> matcher_;
};

}  // namespace weft::internal
