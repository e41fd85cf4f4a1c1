#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "weft/dtensor/plan/route.h"
#include "weft/pipeline/stage_list.h"

namespace weft::internal {

// One tensor going from one stage to another. Neither spec is Partial.
struct StageTransfer {
  int from_stage, to_stage;
  Spec from, to;
  DTensor source;  // Only on the ranks of `from_stage`.
};

// Transfers that have started.
class PendingTransfers {
 public:
  // Returns the tensor that each transfer brought, with no gradient. It is undefined outside the
  // transfer's target mesh. Call this once.
  std::vector<DTensor> Wait();

 private:
  friend class StageTransport;

  std::vector<Work> work_;
  // Their shards may still be on the kind of device that they travelled on.
  std::vector<DTensor> targets_;
};

// Moves shards between stages. All transfers of one kind of device use one communicator, so that
// those with different neighbours can be one exchange. Between different kinds, they go by CPU.
class StageTransport {
 public:
  // Collective. Opens the connections between neighbours, which would otherwise open, and block,
  // in the middle of a schedule.
  explicit StageTransport(const StageList& stages);

  // Any two ranks must list the transfers that they share in the same order.
  PendingTransfers Start(std::span<const StageTransfer> transfers);

 private:
  // The arguments of one exchange.
  struct Batch {
    std::vector<Tensor> sends, receives;
    std::vector<int> to, from;  // World ranks.
  };
  struct RankGroup {
    Communicator* communicator = nullptr;
    std::vector<int> ranks;  // Sorted.
  };

  DeviceKind WireKind(int from_stage, int to_stage) const;
  void Connect(DeviceKind kind);
  const Route& RouteFor(const Spec& from, const Spec& to);
  DTensor AddTo(Batch& batch, const StageTransfer& transfer, Device& wire);
  Work Exchange(DeviceKind kind, Batch batch);

  const StageList& stages_;
  std::array<RankGroup, 3> groups_;  // By DeviceKind.
  absl::flat_hash_map<std::pair<Spec, Spec>, Route> routes_;
};

}  // namespace weft::internal
