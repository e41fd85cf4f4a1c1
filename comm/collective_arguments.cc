#include "weft/comm/collective_arguments.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft::internal {
namespace {

using enum CollectiveKind;

std::pair<size_t, size_t> ExpectedCounts(const Collective& collective, int index, size_t members) {
  switch (collective.kind) {
    case kAllReduce:
      return {1, 1};
    case kReduceScatter:
      return {members, 1};
    case kAllGather:
      return {1, members};
    case kAllToAll:
      return {members, members};
    case kBroadcast:
      return {index == collective.root ? 1 : 0, 1};
    case kExchange:
      return {collective.to.size(), collective.from.size()};
    case kBarrier:
      break;
  }
  return {0, 0};
}

void CheckMember(const Collective& collective, int member, int members) {
  if (member < 0 || member >= members) {
    Fail("{}: there is no member {} in a group of {}", collective.kind, member, members);
  }
}

template <typename Fn>
void ForEachTransferToSelf(const Collective& collective, int index, Fn fn) {
  const std::span<const Tensor> sends = collective.sends, receives = collective.receives;
  if (collective.kind == kExchange) {
    auto from = collective.from.begin();
    for (size_t i = 0; i < sends.size(); ++i) {
      if (collective.to[i] != index) continue;
      from = std::find(from, collective.from.end(), index);
      fn(sends[i], receives[from++ - collective.from.begin()]);
    }
  } else if (!sends.empty()) {
    fn(sends[sends.size() == 1 ? 0 : index], receives[receives.size() == 1 ? 0 : index]);
  }
}

}  // namespace

void CheckArguments(const Collective& collective, int index, int members) {
  const CollectiveKind kind = collective.kind;
  if (kind == kBroadcast) CheckMember(collective, collective.root, members);
  const auto [sends, receives] = ExpectedCounts(collective, index, members);
  if (collective.sends.size() != sends || collective.receives.size() != receives) {
    Fail("{}: member {} of {} must give {} tensors to send and {} to receive, not {} and {}", kind,
         index, members, sends, receives, collective.sends.size(), collective.receives.size());
  }
  if (kind == kExchange) {
    for (int member : collective.to) CheckMember(collective, member, members);
    for (int member : collective.from) CheckMember(collective, member, members);
    if (std::ranges::count(collective.to, index) != std::ranges::count(collective.from, index)) {
      Fail("exchange: what member {} sends to itself it must receive in the same call", index);
    }
  }
  for (std::span<const Tensor> tensors : {collective.receives, collective.sends}) {
    for (const Tensor& tensor : tensors) {
      if (!tensor.defined()) Fail("{}: a tensor is undefined", kind);
      if (kind != kExchange && tensor.dtype() != collective.receives[0].dtype()) {
        Fail("{}: tensors of two dtypes, {} and {}", kind, collective.receives[0].dtype(),
             tensor.dtype());
      }
    }
  }
  if ((kind == kAllReduce || kind == kReduceScatter) && collective.op == ReduceOp::kAvg &&
      !IsFloat(collective.receives[0].dtype())) {
    Fail("{}: avg is for floats, not {}", kind, collective.receives[0].dtype());
  }
  ForEachTransferToSelf(collective, index, [&](const Tensor& from, const Tensor& to) {
    if (&from == &to || (from.elements() == 0 && to.elements() == 0)) return;
    if (from.shape() != to.shape() || from.dtype() != to.dtype()) {
      Fail("{}: member {} sends itself {}{} but receives {}{}", kind, index, from.dtype(),
           from.shape(), to.dtype(), to.shape());
    }
  });
}

std::vector<kernels::CopyPair> CopiesToSelf(const Collective& collective, int index) {
  std::vector<kernels::CopyPair> copies;
  ForEachTransferToSelf(collective, index, [&](const Tensor& from, const Tensor& to) {
    if (!NothingToCopy(from, to)) copies.push_back({from, to});
  });
  return copies;
}

bool HaveOneShape(std::span<const Tensor> tensors) {
  return std::ranges::all_of(
      tensors, [&](const Tensor& tensor) { return tensor.shape() == tensors[0].shape(); });
}

DType TravelDType(const Collective& collective) {
  const std::span<const Tensor> sends = collective.sends;
  const DType dtype = (collective.receives.empty() ? sends : collective.receives)[0].dtype();
  const bool nccl_adds = collective.kind == CollectiveKind::kAllReduce ||
                         (collective.kind == CollectiveKind::kReduceScatter && HaveOneShape(sends));
  if (!nccl_adds || !IsLinear(collective.op)) return dtype;
  return collective.narrow_sum && dtype == DType::kBF16 ? dtype : Widened(dtype);
}

}  // namespace weft::internal
