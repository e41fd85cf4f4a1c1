#include "weft/comm/threads/send_recv_matcher.h"

#include <algorithm>

#include "weft/comm/check/collective_checker.h"
#include "weft/comm/collective_arguments.h"
#include "weft/kernels/builtin/copy_all.h"

namespace weft::internal {

struct SendRecvMatcher::Transfer {
  enum class Phase : uint8_t { kOpen, kConnected, kCopying, kDone };
  struct End {
    int index = 0;
    Tensor tensor;
    Event ready;
  };

  End from, to;
  std::atomic<Phase> phase = Phase::kOpen;
  Event done;

  int Other(int index) const { return from.index == index ? to.index : from.index; }
};

namespace {

using Transfer = SendRecvMatcher::Transfer;
using Phase = Transfer::Phase;

// Does the connected transfers that `member` receives, or else those that it sends.
bool CopyConnected(const GroupMember& member, const SendRecvMatcher::Exchange& exchange,
                   bool received) {
  std::vector<Transfer*> taken;
  for (const std::shared_ptr<Transfer>& transfer : exchange.transfers) {
    Phase expected = Phase::kConnected;
    if ((transfer->to.index == member.index) == received &&
        transfer->phase.compare_exchange_strong(expected, Phase::kCopying)) {
      taken.push_back(transfer.get());
    }
  }
  if (taken.empty()) return false;
  Event done;
  member.coordinator.AccessPeerMemory(member.rank(), [&] {
    std::vector<kernels::CopyPair> copies;
    for (const Transfer* transfer : taken) {
      member.After(received ? transfer->from.ready : transfer->to.ready);
      copies.push_back({transfer->from.tensor, transfer->to.tensor});
    }
    member.device.Run(kernels::CopyAll{copies});
    done = member.Now();
  });
  for (Transfer* transfer : taken) {
    transfer->done = done;
    transfer->phase = Phase::kDone;
    member.coordinator.Wake(member.ranks[transfer->Other(member.index)]);
  }
  return true;
}

}  // namespace

SendRecvMatcher::Exchange SendRecvMatcher::Start(const GroupMember& member,
                                                 const Collective& collective,
                                                 const CollectiveCall& call) {
  Exchange exchange = {call};
  const Event ready = member.Now();
  for (const bool sends : {false, true}) {
    const std::vector<MessageSpec>& parts = sends ? call.sends : call.receives;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (parts[i].number == 0) continue;
      const Tensor& tensor = sends ? collective.sends[i] : collective.receives[i];
      exchange.transfers.push_back(Connect(member, tensor, parts[i], sends, ready));
    }
  }
  const std::vector<kernels::CopyPair> own = CopiesToSelf(collective, member.index);
  if (!own.empty()) member.device.Run(kernels::CopyAll{own});
  return exchange;
}

std::shared_ptr<Transfer> SendRecvMatcher::Connect(const GroupMember& member, const Tensor& tensor,
                                                   const MessageSpec& part, bool sends,
                                                   const Event& ready) {
  const int from = sends ? member.index : part.peer, to = sends ? part.peer : member.index;
  std::shared_ptr<Transfer> transfer;
  {
    const std::lock_guard lock(mutex_);
    const auto [entry, first] = open_.try_emplace({from, to, part.number});
    if (first) {
      entry->second = std::make_shared<Transfer>();
      entry->second->from.index = from;
      entry->second->to.index = to;
    }
    transfer = entry->second;
    Transfer::End& end = sends ? transfer->from : transfer->to;
    end.tensor = tensor;
    end.ready = ready;
    if (first) return transfer;
    open_.erase(entry);
  }
  const MessageSpec sent = {transfer->from.tensor.dtype(), transfer->from.tensor.shape()};
  const MessageSpec expected = {transfer->to.tensor.dtype(), transfer->to.tensor.shape()};
  if (!sent.Matches(expected)) {
    member.coordinator.Fail(DescribeUnequalTransfer(CollectiveKind::kExchange, member.ranks[from],
                                                    sent, member.ranks[to], expected));
  }
  transfer->phase = Phase::kConnected;
  member.coordinator.Wake(member.ranks[part.peer]);
  return transfer;
}

void SendRecvMatcher::Finish(const GroupMember& member, const Exchange& exchange) {
  const auto count = [&](Phase phase) {
    return std::ranges::count_if(exchange.transfers,
                                 [&](const auto& transfer) { return transfer->phase == phase; });
  };
  const auto finished = [&] { return count(Phase::kDone) == std::ssize(exchange.transfers); };
  const auto describe = [&] {
    Awaited awaited = {format_as(exchange.call)};
    for (const std::shared_ptr<Transfer>& transfer : exchange.transfers) {
      const int peer = member.ranks[transfer->Other(member.index)];
      if (transfer->phase == Phase::kOpen && std::ranges::count(awaited.ranks, peer) == 0) {
        awaited.ranks.push_back(peer);
      }
    }
    return awaited;
  };
  while (!finished()) {
    if (CopyConnected(member, exchange, true) || CopyConnected(member, exchange, false)) continue;
    member.coordinator.Await(
        member.rank(), [&] { return count(Phase::kConnected) > 0 || finished(); }, describe);
  }
  for (const std::shared_ptr<Transfer>& transfer : exchange.transfers) {
    member.After(transfer->done);
    (transfer->from.index == member.index ? transfer->from : transfer->to).tensor = {};
  }
}

}  // namespace weft::internal
