#include "weft/comm/threads/strict_order.h"

#include <algorithm>

namespace weft::internal {
namespace {

// Marks as done the transfers from `sender` to `receiver` that both sides have reached.
void Pair(CollectiveCall& sender, CollectiveCall& receiver) {
  for (MessageSpec& sent : sender.sends) {
    if (sent.number == 0 || sent.peer != receiver.index) continue;
    for (MessageSpec& received : receiver.receives) {
      if (received.peer == sender.index && received.number == sent.number) {
        sent.number = received.number = 0;
        break;
      }
    }
  }
}

// Returns the members with which an exchange still has transfers to do.
std::vector<int> OpenPeers(const CollectiveCall& call) {
  std::vector<int> peers;
  for (const std::vector<MessageSpec>* parts : {&call.sends, &call.receives}) {
    for (const MessageSpec& part : *parts) {
      if (part.number != 0) peers.push_back(part.peer);
    }
  }
  std::ranges::sort(peers);
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  return peers;
}

}  // namespace

int64_t StrictOrder::Enqueue(const CollectiveCall& call) {
  std::vector<int> changed = {call.rank()};
  int64_t place = 0;
  {
    const std::lock_guard lock(mutex_);
    Queue& queue = queues_[call.rank()];
    place = queue.retired + std::ssize(queue.calls);
    queue.calls.push_back(call);
    for (size_t i = 0; i < changed.size(); ++i) Advance(changed[i], changed);
  }
  for (int rank : changed) coordinator_.Wake(rank);
  return place;
}

void StrictOrder::Await(int rank, int64_t place) {
  Queue& queue = queues_[rank];
  const auto describe = [&]() -> Awaited {
    const std::lock_guard lock(mutex_);
    if (queue.calls.empty()) return {"a call that has just ended"};
    return {fmt::format("{}, the head of its queue (strict mode)", queue.calls.front()),
            Absent(queue.calls.front())};
  };
  coordinator_.Await(rank, [&] { return queue.retired > place; }, describe);
}

CollectiveCall* StrictOrder::Counterpart(const CollectiveCall& call, int member) {
  std::deque<CollectiveCall>& calls = queues_[call.group->ranks[member]].calls;
  const bool there = !calls.empty() && calls.front().group->hash == call.group->hash &&
                     calls.front().number == call.number;
  return there ? &calls.front() : nullptr;
}

std::vector<int> StrictOrder::Absent(const CollectiveCall& call) {
  std::vector<int> ranks;
  if (call.kind == CollectiveKind::kExchange) {
    for (int peer : OpenPeers(call)) ranks.push_back(call.group->ranks[peer]);
    return ranks;
  }
  for (int member = 0; member < call.members(); ++member) {
    if (Counterpart(call, member) == nullptr) ranks.push_back(call.group->ranks[member]);
  }
  return ranks;
}

void StrictOrder::Advance(int rank, std::vector<int>& changed) {
  if (queues_[rank].calls.empty()) return;
  CollectiveCall& call = queues_[rank].calls.front();
  const std::shared_ptr<const GroupId> group = call.group;
  if (call.kind != CollectiveKind::kExchange) {
    if (!Absent(call).empty()) return;
    for (int member : group->ranks) Retire(member, changed);
    return;
  }
  for (int peer : OpenPeers(call)) {
    CollectiveCall* other = Counterpart(call, peer);
    if (other == nullptr) continue;
    Pair(call, *other);
    Pair(*other, call);
    if (OpenPeers(*other).empty()) Retire(group->ranks[peer], changed);
  }
  if (OpenPeers(call).empty()) Retire(rank, changed);
}

void StrictOrder::Retire(int rank, std::vector<int>& changed) {
  queues_[rank].calls.pop_front();
  ++queues_[rank].retired;
  changed.push_back(rank);
}

}  // namespace weft::internal
