#include "weft/pipeline/stage_transport.h"

#include <algorithm>
#include <map>

#include "weft/dtensor/context.h"
#include "weft/dtensor/reshard.h"
#include "weft/kernels/builtin/copy.h"

namespace weft::internal {
namespace {

constexpr size_t kMaxRoutes = 256;

}  // namespace

std::vector<DTensor> PendingTransfers::Wait() {
  for (Work& work : work_) work.Wait();
  work_.clear();
  for (const DTensor& target : targets_) {
    if (!target.defined()) continue;
    Tensor& local = StateOf(target).local;
    local = local.To(Context::Of(target).device(target.spec().device()));
  }
  return std::move(targets_);
}

StageTransport::StageTransport(const StageList& stages) : stages_(stages) {
  for (DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda, DeviceKind::kMeta}) Connect(kind);
}

DeviceKind StageTransport::WireKind(int from_stage, int to_stage) const {
  const DeviceKind kind = stages_.DeviceOf(from_stage);
  return kind == stages_.DeviceOf(to_stage) ? kind : DeviceKind::kCpu;
}

void StageTransport::Connect(DeviceKind kind) {
  World& world = stages_.world();
  auto& [communicator, ranks] = groups_[static_cast<int>(kind)];
  for (int stage = 0; stage < stages_.size(); ++stage) {
    bool used = false;
    for (int other = 0; other < stages_.size(); ++other) {
      used |= WireKind(stage, other) == kind && stages_[other].mesh != stages_[stage].mesh;
    }
    const auto members = stages_[stage].mesh.ranks();
    if (used) ranks.insert(ranks.end(), members.begin(), members.end());
  }
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  if (ranks.size() < 2 || !std::ranges::binary_search(ranks, world.rank())) return;
  communicator = &world.group(ranks, kind);

  // One exchange, both ways with every neighbour, cannot deadlock.
  std::vector<int> peers;
  for (int stage = 0; stage < stages_.last(); ++stage) {
    if (WireKind(stage, stage + 1) != kind) continue;
    if (!stages_.Runs(stage) && !stages_.Runs(stage + 1)) continue;
    const auto early = stages_[stage].mesh.ranks(), late = stages_[stage + 1].mesh.ranks();
    for (size_t i = 0; i < std::max(early.size(), late.size()); ++i) {
      const int a = early[i % early.size()], b = late[i % late.size()];
      if (a != b && (a == world.rank() || b == world.rank())) peers.push_back(a + b - world.rank());
    }
  }
  if (peers.empty()) return;
  Batch handshake{.to = peers, .from = peers};
  for (size_t i = 0; i < peers.size(); ++i) {
    handshake.sends.push_back(Tensor::Full(world.device(kind), {1}, 0, DType::kF32));
    handshake.receives.push_back(Tensor::Empty(world.device(kind), {1}, DType::kF32));
  }
  Exchange(kind, std::move(handshake)).Wait();
}

const Route& StageTransport::RouteFor(const Spec& from, const Spec& to) {
  if (const auto found = routes_.find({from, to}); found != routes_.end()) return found->second;
  if (routes_.size() >= kMaxRoutes) routes_.clear();
  const Step step = PlanMove(from, to.With(from.device()), Dims::Filled(from.ndim(), 0));
  return routes_[{from, to}] = RouteOf(step, stages_.world().rank());
}

DTensor StageTransport::AddTo(Batch& batch, const StageTransfer& transfer, Device& wire) {
  const Route& route = RouteFor(transfer.from, transfer.to);
  const Tensor source = route.source ? transfer.source.local().To(wire) : Tensor();
  for (const Piece& piece : route.sends) {
    batch.sends.push_back(source.Narrow(piece.box));
    batch.to.push_back(route.group[piece.peer]);
  }
  if (!route.target) return {};
  const Tensor target = Tensor::Empty(wire, route.target->shape, transfer.to.dtype());
  for (const Piece& piece : route.receives) {
    batch.receives.push_back(target.Narrow(piece.box));
    batch.from.push_back(route.group[piece.peer]);
  }
  if (route.kept_from) {
    wire.Run(kernels::Copy{source.Narrow(*route.kept_from), target.Narrow(*route.kept_to)});
  }
  return Context::Of(stages_.world()).Make(transfer.to, target);
}

Work StageTransport::Exchange(DeviceKind kind, Batch batch) {
  const RankGroup& group = groups_[static_cast<int>(kind)];
  for (std::vector<int>* peers : {&batch.to, &batch.from}) {
    for (int& peer : *peers) {
      peer = static_cast<int>(std::ranges::lower_bound(group.ranks, peer) - group.ranks.begin());
    }
  }
  return group.communicator->Start({.kind = CollectiveKind::kExchange,
                                    .sends = batch.sends,
                                    .receives = batch.receives,
                                    .to = batch.to,
                                    .from = batch.from,
                                    .axes = "pp"});
}

PendingTransfers StageTransport::Start(std::span<const StageTransfer> transfers) {
  Context& context = Context::Of(stages_.world());
  PendingTransfers pending;
  // An exchange has one kind and dtype. Every rank starts them in this map's order.
  std::map<std::pair<DeviceKind, DType>, Batch> batches;
  for (const StageTransfer& transfer : transfers) {
    if (transfer.from.mesh() == transfer.to.mesh()) {
      pending.targets_.push_back(
          context.Make(transfer.to, Reshard(transfer.source, transfer.to).local()));
      continue;
    }
    const DeviceKind kind = WireKind(transfer.from_stage, transfer.to_stage);
    pending.targets_.push_back(
        AddTo(batches[{kind, transfer.to.dtype()}], transfer, context.device(kind)));
  }
  for (auto& [key, batch] : batches) {
    if (batch.sends.empty() && batch.receives.empty()) continue;
    pending.work_.push_back(Exchange(key.first, std::move(batch)));
  }
  return pending;
}

}  // namespace weft::internal
