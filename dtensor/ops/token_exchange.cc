#include "weft/dtensor/ops/token_exchange.h"

#include <algorithm>
#include <numeric>

#include "weft/dtensor/ops/shard_statistics.h"
#include "weft/kernels/builtin/copy_all.h"
#include "weft/kernels/builtin/indexing.h"
#include "weft/kernels/builtin/sort.h"

namespace weft::internal {
namespace {

// Returns the positions of a row's elements in stable order.
Tensor StableOrder(const Tensor& row) {
  Device& device = row.device();
  Tensor order = Tensor::Empty(device, row.shape(), DType::kI64);
  device.Run(kernels::Sort{row, false, Tensor::Empty(device, row.shape(), row.dtype()), order});
  return order;
}

// Adds to `counts` how often each expert is chosen. A choice that names none is an error.
void CountChoices(const Tensor& choices, const Tensor& counts) {
  Device& device = choices.device();
  const int64_t n = choices.elements(), experts = counts.elements();
  device.Run(kernels::IndexAdd{Tensor::Full(device, {1, n, 1}, 1, DType::kI64),
                               choices.Reshape({n}),
                               {0, experts, "experts"},
                               counts.Reshape({1, experts, 1})});
}

// Returns how often each of these ranks would choose each expert if routing were even. Where a
// rank's choices do not divide, the next rank's remainders go to other experts.
std::vector<int64_t> EvenChoices(const Spec& choices, const std::vector<int>& ranks,
                                 int64_t experts) {
  std::vector<int64_t> counts;
  for (size_t member = 0; member < ranks.size(); ++member) {
    const int64_t n = choices.BoxOf(ranks[member]).elements();
    const int64_t phase = experts - 1 - static_cast<int64_t>(member) * n % experts;
    for (int64_t e = 0; e < experts; ++e) {
      counts.push_back(((e + 1) * n + phase) / experts - (e * n + phase) / experts);
    }
  }
  return counts;
}

std::vector<Tensor> RowViews(const Tensor& rows, const std::vector<Interval>& parts) {
  std::vector<Tensor> views;
  for (const auto [start, size] : parts) views.push_back(rows.Narrow(0, start, size));
  return views;
}

}  // namespace

TokenExchange::TokenExchange(const DTensor& choices, const Spec& experts,
                             const std::vector<int>& axes, int64_t blocks)
    : axes_(AxisNames(choices.mesh(), axes)), blocks_(blocks) {
  Context& context = Context::Of(choices);
  const std::vector<int> ranks = choices.mesh().RanksAlong(axes, context.rank());
  const int64_t count = experts.shape()[0], k = choices.size(-1);
  const Tensor own = choices.local().Contiguous().Reshape({1, choices.local().elements()});
  // The order of an order is its inverse.
  places_ = StableOrder(StableOrder(own)).Reshape({own.elements() / k, k});

  const Tensor chosen = Tensor::Full(own.device(), {std::ssize(ranks), count}, 0, DType::kI64);
  std::vector<Tensor> rows;
  for (int64_t i = 0; i < std::ssize(ranks); ++i) rows.push_back(chosen.Narrow(0, i, 1));
  const Tensor& own_row = rows[std::ranges::find(ranks, context.rank()) - ranks.begin()];
  CountChoices(own, own_row);
  if (ranks.size() > 1) {
    group_ = &context.world().group(ranks, choices.spec().device());
    group_->Run({.kind = CollectiveKind::kAllGather,
                 .sends = {&own_row, 1},
                 .receives = rows,
                 .axes = axes_});
  }
  Plan(
      context.is_dry_run() ? EvenChoices(choices.spec(), ranks, count) : chosen.ToVector<int64_t>(),
      experts, ranks, context.rank());
}

// `chosen` says how often each member chose each expert.
void TokenExchange::Plan(const std::vector<int64_t>& chosen, const Spec& experts,
                         const std::vector<int>& ranks, int rank) {
  const int64_t count = experts.shape()[0];
  const auto chosen_by = [&](size_t member) { return chosen.begin() + member * count; };
  const auto own_counts = chosen_by(std::ranges::find(ranks, rank) - ranks.begin());
  std::vector<int64_t> starts(count + 1);
  std::partial_sum(own_counts, own_counts + count, starts.begin() + 1);
  const auto experts_of = [&](int holder) {
    const Box box = experts.BoxOf(holder);
    return Interval{std::min(box.offset[0], count), box.shape[0]};
  };

  const auto [first, held] = experts_of(rank);
  for (size_t member = 0; member < ranks.size(); ++member) {
    const auto [start, size] = experts_of(ranks[member]);
    at_tokens_.push_back({starts[start], starts[start + size] - starts[start]});
    sent_rows_ += at_tokens_.back().size;
    const auto theirs = chosen_by(member) + first;
    at_experts_.push_back({received_rows_, std::reduce(theirs, theirs + held)});
    received_rows_ += at_experts_.back().size;
  }

  std::vector<Interval> left = at_experts_;
  counts_.resize(blocks_ * held);
  const int64_t senders = std::ssize(ranks) / blocks_;
  for (int64_t place = 0, row = 0; place < std::ssize(counts_); ++place) {
    const int64_t expert = place % held, block = place / held;
    for (int64_t member = block * senders; member < (block + 1) * senders; ++member) {
      const int64_t rows = chosen_by(member)[first + expert];
      if (rows > 0) runs_.push_back({left[member].start, row, rows});
      left[member].start += rows;
      row += rows;
      counts_[place] += rows;
    }
  }
}

Tensor TokenExchange::Reordered(const Tensor& rows, bool by_expert) const {
  if (std::ranges::all_of(runs_, [](const Run& run) { return run.by_sender == run.by_expert; })) {
    return rows;
  }
  Tensor result = Tensor::Empty(rows.device(), rows.shape(), rows.dtype());
  std::vector<kernels::CopyPair> copies;
  for (const Run& run : runs_) {
    copies.push_back({rows.Narrow(0, by_expert ? run.by_sender : run.by_expert, run.rows),
                      result.Narrow(0, by_expert ? run.by_expert : run.by_sender, run.rows)});
  }
  rows.device().Run(kernels::CopyAll{copies});
  return result;
}

void TokenExchange::AllToAll(const Tensor& sent, const std::vector<Interval>& sends,
                             const Tensor& received, const std::vector<Interval>& receives) const {
  const std::vector<Tensor> from = RowViews(sent, sends), to = RowViews(received, receives);
  if (group_ == nullptr) return sent.device().Run(kernels::Copy{from[0], to[0]});
  group_->Run({.kind = CollectiveKind::kAllToAll,
               .sends = from,
               .receives = to,
               .axes = axes_,
               .in_one_call = true});
}

Tensor TokenExchange::ToExperts(const Tensor& rows) const {
  if (group_ == nullptr) return RowViews(rows, at_tokens_)[0];
  const Tensor received =
      Tensor::Empty(rows.device(), {received_rows_, rows.size(1)}, rows.dtype());
  AllToAll(rows, at_tokens_, received, at_experts_);
  return Reordered(received, /*by_expert=*/true);
}

Tensor TokenExchange::ToTokens(const Tensor& rows) const {
  const Shape shape = {places_.elements(), rows.size(1)};
  const bool all_sent = sent_rows_ == shape[0];
  if (group_ == nullptr && all_sent) return rows.Contiguous();
  Tensor received = all_sent ? Tensor::Empty(rows.device(), shape, rows.dtype())
                             : Tensor::Full(rows.device(), shape, 0, rows.dtype());
  AllToAll(Reordered(rows, /*by_expert=*/false), at_experts_, received, at_tokens_);
  return received;
}

}  // namespace weft::internal
