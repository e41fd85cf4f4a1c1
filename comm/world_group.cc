#include "weft/comm/world_group.h"

#include "weft/base/error.h"
#include "weft/comm/collective_arguments.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft::internal {

WorldGroup::WorldGroup(std::span<const int> ranks, int index, Device& device,
                       std::unique_ptr<Communicator> peers, Traffic& traffic)
    : ranks_(ranks.begin(), ranks.end()),
      index_(index),
      device_(device),
      device_kind_(device.kind()),
      peers_(std::move(peers)),
      traffic_(traffic) {}

Work WorldGroup::Start(const Collective& collective) {
  return CheckAndCount(collective) ? peers_->Start(collective) : Work();
}

void WorldGroup::Run(const Collective& collective) {
  if (CheckAndCount(collective)) peers_->Run(collective);
}

void WorldGroup::Abort() {
  if (peers_ != nullptr) peers_->Abort();
}

bool WorldGroup::CheckAndCount(const Collective& collective) {
  const int members = static_cast<int>(ranks_.size());
  CheckArguments(collective, index_, members);
  for (std::span<const Tensor> tensors : {collective.sends, collective.receives}) {
    for (const Tensor& tensor : tensors) {
      if (&tensor.device() != &device_ && tensor.device().kind() != device_kind_) {
        Fail("{}: a {} tensor was given to a {} communicator", collective.kind,
             tensor.device().kind(), device_kind_);
      }
    }
  }
  if (peers_ == nullptr) {
    const std::vector<kernels::CopyPair> copies = CopiesToSelf(collective, index_);
    if (!copies.empty()) device_.Run(kernels::CopyAll{copies});
    return false;
  }
  const int64_t elements = ElementsReceived(collective, index_, members);
  traffic_.collectives += 1;
  traffic_.elements_received += elements;
  if (collective.kind == CollectiveKind::kExchange) {
    for (size_t i = 0; i < collective.from.size(); ++i) {
      if (collective.from[i] != index_) traffic_.bytes_received += collective.receives[i].bytes();
    }
  } else if (elements > 0) {
    traffic_.bytes_received += elements * SizeOf(collective.receives[0].dtype());
  }
  return true;
}

}  // namespace weft::internal
