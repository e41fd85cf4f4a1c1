#include "weft/dtensor/ops/sequence_exchange.h"

#include "weft/dtensor/ops/shard_statistics.h"

namespace weft::internal {

Positions Positions::Narrow(SequenceSplit::Range part) const {
  Positions result = {part};
  const int64_t first = part.size() == 0 ? 0 : part.begin - range.begin;
  for (const Tensor& tensor : tensors)
    result.tensors.push_back(tensor.Narrow(1, first, part.size()));
  return result;
}

Positions Positions::EmptyFor(SequenceSplit::Range other) const {
  Positions result = {other};
  for (const Tensor& like : tensors) {
    result.tensors.push_back(
        Tensor::Empty(like.device(), like.shape().With(1, other.size()), like.dtype()));
  }
  return result;
}

SequenceExchange::SequenceExchange(Context& context, const SequenceSplit& split, const Spec& query)
    : split_(split),
      group_(context.world().group(query.mesh().RanksAlong(query.AxesOf(1), context.rank()),
                                   query.device())),
      axes_(AxisNames(query.mesh(), query.AxesOf(1))) {}

void SequenceExchange::Messages::Add(int peer, const Positions& positions) {
  for (const Tensor& tensor : positions.tensors) {
    if (tensor.elements() == 0) continue;
    tensors.push_back(tensor);
    peers.push_back(peer);
  }
}

Work SequenceExchange::Start(const Messages& sends, const Messages& receives) const {
  if (sends.peers.empty() && receives.peers.empty()) return {};
  return group_.Start({.kind = CollectiveKind::kExchange,
                       .sends = sends.tensors,
                       .receives = receives.tensors,
                       .to = sends.peers,
                       .from = receives.peers,
                       .axes = axes_,
                       .in_one_call = true});
}

Arriving SequenceExchange::Swap(const Positions& sent, SequenceSplit::Range range) const {
  const Positions received = sent.EmptyFor(range);
  Messages sends, receives;
  sends.Add(split_.Mirror(member()), sent);
  receives.Add(split_.Mirror(member()), received);
  return {{received}, Start(sends, receives)};
}

SequenceExchange::Messages SequenceExchange::ByHolder(const std::vector<Positions>& parts,
                                                      SequenceSplit::Members round) const {
  Messages messages;
  auto part = parts.begin();
  for (const auto [first, end] : split_.Holders(member(), round)) {
    for (int holder = first; holder < end; ++holder) {
      messages.Add(holder, part->Narrow(split_.Needed(member(), holder)));
    }
    ++part;
  }
  return messages;
}

Arriving SequenceExchange::Gather(const Positions& own, SequenceSplit::Members round) const {
  std::vector<Positions> parts;
  for (const auto [first, end] : split_.Holders(member(), round)) {
    SequenceSplit::Range range = {0, 0};
    for (int holder = first; holder < end; ++holder) {
      range = range.Joined(split_.Needed(member(), holder));
    }
    parts.push_back(own.EmptyFor(range));
  }
  Messages sends;
  for (int distance = round.first; distance < round.end; ++distance) {
    const int receiver = (member() + distance) % split_.members();
    sends.Add(receiver, own.Narrow(split_.Needed(receiver, member())));
  }
  return {parts, Start(sends, ByHolder(parts, round))};
}

Arriving SequenceExchange::Scatter(const std::vector<Positions>& grads, const Positions& own,
                                   SequenceSplit::Members round) const {
  std::vector<Positions> parts;
  Messages receives;
  for (int distance = round.first; distance < round.end; ++distance) {
    const int sender = (member() + distance) % split_.members();
    receives.Add(sender, parts.emplace_back(own.EmptyFor(split_.Needed(sender, member()))));
  }
  return {parts, Start(ByHolder(grads, round), receives)};
}

}  // namespace weft::internal
