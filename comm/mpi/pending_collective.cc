#include "weft/comm/mpi/pending_collective.h"

namespace weft::internal {

PendingCollective::~PendingCollective() {
  for (ActiveTransfer& active : transfers_) {
    if (active.batch == nullptr || active.batch->Cancel()) continue;
    // The launch has failed, and MPI may use this memory for as long as the process lives.
    static_cast<void>(active.transfer.release());
    static_cast<void>(active.batch.release());
  }
}

void PendingCollective::Add(std::unique_ptr<ChunkedTransfer> transfer) {
  if (context_.idle_batches.empty())
    context_.idle_batches.push_back(std::make_unique<RequestBatch>(context_));
  transfers_.push_back({std::move(transfer), std::move(context_.idle_batches.back())});
  context_.idle_batches.pop_back();
  ++running_;
  Step(transfers_.back());
}

int PendingCollective::Advance() {
  int batches = 0;
  for (ActiveTransfer& active : transfers_) {
    if (active.batch == nullptr || !active.batch->Test()) continue;
    Step(active);
    ++batches;
  }
  return batches;
}

void PendingCollective::Step(ActiveTransfer& active) {
  constexpr size_t kMostIdleBatches = 4;
  if (active.transfer->Step(*active.batch)) return;
  if (context_.idle_batches.size() < kMostIdleBatches)
    context_.idle_batches.push_back(std::move(active.batch));
  active.batch = nullptr;
  --running_;
}

void PendingCollective::ListOpen(std::vector<OpenMessage>& open) const {
  for (const ActiveTransfer& active : transfers_) {
    if (active.batch != nullptr) active.batch->ListOpen(open);
  }
}

}  // namespace weft::internal
