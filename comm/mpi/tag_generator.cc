#include "weft/comm/mpi/tag_generator.h"

#include <bit>

namespace weft::internal {
namespace {

// A tag's low bits tell apart the calls that are under way at once: one for whether it is an
// exchange, the others for its number.
constexpr int kCallBits = 11;

}  // namespace

TagGenerator::TagGenerator(int largest_tag)
    : hash_bits_(std::bit_width(largest_tag + 1U) - 1 - kCallBits) {}

void TagGenerator::Begin(const CollectiveCall& call) {
  if (call.kind != CollectiveKind::kExchange) history_ = Mix(history_, call.digest);
}

int TagGenerator::Compose(uint64_t hash, int64_t number, bool exchange) const {
  const uint64_t which = (number * 2 + (exchange ? 1 : 0)) % (1 << kCallBits);
  return static_cast<int>(hash >> (64 - hash_bits_) << kCallBits | which);
}

int TagGenerator::Between(const CollectiveCall& call, int peer) const {
  uint64_t shapes = 0;
  if (call.kind == CollectiveKind::kAllToAll) {
    // With both directions in the tag, what a member receives also proves what it sent.
    shapes = call.TransferHash(call.index, peer, call.SentTo(peer)) +
             call.TransferHash(peer, call.index, call.ReceivedFrom(peer));
  }
  return Compose(Mix(history_, shapes), call.number, false);
}

int TagGenerator::OfBarrier(const CollectiveCall& call) const {
  return Compose(Mix(history_, 0), call.number, false) ^ (1 << kCallBits);
}

// The two ends of an exchange may have made different numbers of collective calls in the group.
int TagGenerator::OfTransfer(const CollectiveCall& call, const MessageSpec& part,
                             bool sends) const {
  const int from = sends ? call.index : part.peer, to = sends ? part.peer : call.index;
  return Compose(call.TransferHash(from, to, part), part.number, true);
}

}  // namespace weft::internal
