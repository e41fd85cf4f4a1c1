#include "weft/tests/comm/nccl_checker/simulated_streams.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "weft/base/half.h"

namespace weft::testing {
namespace {

using internal::NcclOp;
using internal::NcclType;

bool IsTransfer(const NcclOperation& operation) {
  return operation.function == "Send" || operation.function == "Recv";
}

// Max and min drop NaN, as NCCL's may.
template <typename T>
void Accumulate(NcclOp op, const std::string& part, std::string& total) {
  for (size_t at = 0; at < total.size(); at += sizeof(T)) {
    T a, b;
    std::memcpy(static_cast<void*>(&a), total.data() + at, sizeof(T));
    std::memcpy(static_cast<void*>(&b), part.data() + at, sizeof(T));
    if (op == NcclOp::kSum) {
      a = static_cast<T>(a + b);
    } else if (std::isnan(static_cast<double>(a)) || (op == NcclOp::kMax ? b > a : b < a)) {
      a = b;
    }
    std::memcpy(total.data() + at, &a, sizeof(T));
  }
}

std::string Reduce(const std::vector<NcclOperation*>& members) {
  const NcclType type = members[0]->type;
  const auto accumulate = type == NcclType::kU8     ? Accumulate<uint8_t>
                          : type == NcclType::kBF16 ? Accumulate<BFloat16>
                          : type == NcclType::kI32  ? Accumulate<int32_t>
                          : type == NcclType::kI64  ? Accumulate<int64_t>
                          : type == NcclType::kF32  ? Accumulate<float>
                                                    : Accumulate<double>;
  std::string total = members[0]->input;
  for (size_t i = 1; i < members.size(); ++i) accumulate(members[0]->op, members[i]->input, total);
  return total;
}

void RunCollective(const std::vector<NcclOperation*>& members) {
  const NcclOperation& first = *members[0];
  std::string result;
  if (first.function == "Broadcast") {
    result = members[first.peer]->input;
  } else if (first.function == "AllGather") {
    for (const NcclOperation* member : members) result += member->input;
  } else {
    result = Reduce(members);
  }
  const size_t block = first.count * SizeOf(first.type);
  for (NcclOperation* member : members) {
    member->output =
        first.function == "ReduceScatter" ? result.substr(member->index * block, block) : result;
    member->done = true;
  }
}

void CheckAgreement(const NcclOperation& a, const NcclOperation& b) {
  if (a.count == b.count && a.type == b.type &&
      (IsTransfer(a) || (a.function == b.function && a.op == b.op && a.peer == b.peer))) {
    return;
  }
  throw std::logic_error(fmt::format("nccl{} of {} elements meets an unlike nccl{} of {}",
                                     a.function, a.count, b.function, b.count));
}

// The members that an operation involves.
std::vector<int> MembersOf(const NcclOperation& operation) {
  if (IsTransfer(operation)) return {operation.peer};
  std::vector<int> members;
  for (int i = 0; i < std::ssize(*operation.clique); ++i) members.push_back(i);
  return members;
}

}  // namespace

size_t SizeOf(NcclType type) {
  if (type == NcclType::kBF16) return 2;
  return type == NcclType::kU8 ? 1 : type == NcclType::kI32 || type == NcclType::kF32 ? 4 : 8;
}

void SimulatedStreams::Enqueue(int rank, NcclGroup group) {
  streams_[rank].running.push_back(std::move(group));
  ++streams_[rank].enqueued;
  for (bool moved = true; moved;) {
    moved = false;
    for (Stream& stream : streams_) moved |= Advance(stream);
  }
}

bool SimulatedStreams::Advance(Stream& stream) {
  if (stream.running.empty()) return false;
  NcclGroup& group = stream.running.front();
  bool moved = false;
  for (NcclOperation& operation : group) moved |= !operation.done && TryToRun(operation);
  if (!std::ranges::all_of(group, &NcclOperation::done)) return moved;
  stream.finished.push_back(std::move(group));
  stream.running.pop_front();
  return true;
}

// The first open call at the head of `member`'s stream that answers `operation`.
NcclOperation* SimulatedStreams::Counterpart(const NcclOperation& operation, int member) {
  Stream& stream = streams_[(*operation.clique)[member]];
  if (stream.running.empty()) return nullptr;
  for (NcclOperation& other : stream.running.front()) {
    if (other.done || other.clique != operation.clique ||
        IsTransfer(other) != IsTransfer(operation))
      continue;
    if (!IsTransfer(other) ||
        (other.function != operation.function && other.peer == operation.index))
      return &other;
  }
  return nullptr;
}

bool SimulatedStreams::TryToRun(NcclOperation& operation) {
  std::vector<NcclOperation*> others;
  for (int member : MembersOf(operation)) {
    others.push_back(Counterpart(operation, member));
    if (others.back() == nullptr) return false;
  }
  for (const NcclOperation* other : others) CheckAgreement(operation, *other);
  if (!IsTransfer(operation)) {
    RunCollective(others);
  } else {
    NcclOperation& other = *others[0];
    operation.function == "Send" ? other.output = operation.input : operation.output = other.input;
    operation.done = other.done = true;
  }
  return true;
}

std::vector<NcclGroup> SimulatedStreams::TakeFinished(int rank, int64_t count) {
  Stream& stream = streams_[rank];
  std::vector<NcclGroup> groups;
  for (; stream.taken < count && !stream.finished.empty(); ++stream.taken) {
    groups.push_back(std::move(stream.finished.front()));
    stream.finished.pop_front();
  }
  return groups;
}

bool SimulatedStreams::IsRunning(int rank, const Clique* clique) const {
  return std::ranges::any_of(streams_[rank].running,
                             [&](const NcclGroup& group) { return group[0].clique == clique; });
}

std::vector<int> SimulatedStreams::Absent(int rank) {
  std::vector<int> absent;
  if (streams_[rank].running.empty()) return absent;
  for (const NcclOperation& operation : streams_[rank].running.front()) {
    for (int member : MembersOf(operation)) {
      if (!operation.done && Counterpart(operation, member) == nullptr)
        absent.push_back((*operation.clique)[member]);
    }
  }
  return absent;
}

}  // namespace weft::testing
