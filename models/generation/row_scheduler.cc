#include "weft/models/generation/row_scheduler.h"

#include <algorithm>
#include <utility>

#include "weft/kernels/portable/element.h"

namespace weft::internal {

RowLayout::RowLayout(int64_t rows, int64_t shards, int64_t pipeline_ranks)
    : shards(shards),
      each(kernels::CeilDiv(rows, shards)),
      groups(std::min(pipeline_ranks, each)) {}

RowScheduler::RowScheduler(const Prompts& prompts, const RowLayout& layout, int64_t chunk,
                           KeyValueCache& cache)
    : prompts_(prompts), layout_(layout), chunk_(chunk), cache_(cache), rows_(layout.rows()) {
  // In this order, few prompts still spread over all shards and groups.
  for (int64_t offset = 0; std::ssize(admission_order_) < layout.rows(); ++offset) {
    for (int64_t group = 0; group < layout.groups; ++group) {
      const int64_t number = layout.FirstOf(group) + offset;
      if (number >= layout.FirstOf(group + 1)) continue;
      for (int64_t shard = 0; shard < layout.shards; ++shard) {
        admission_order_.push_back(shard * layout.each + number);
      }
    }
  }
}

int64_t RowScheduler::Admit() {
  for (const int64_t row : admission_order_) {
    if (admitted_ == std::ssize(prompts_)) break;
    if (rows_[row].state != State::kFree) continue;
    rows_[row] = {.state = State::kReading, .prompt = admitted_, .unread = prompts_[admitted_]};
    cache_.SetLength(row, 0);
    ++admitted_;
  }
  return admitted_;
}

std::optional<ModelPass> RowScheduler::Next() {
  std::optional<ModelPass> pass = ReadPrompts();
  for (int64_t tried = 0; !pass && tried < layout_.groups; ++tried) {
    pass = Step(next_group_);
    next_group_ = (next_group_ + 1) % layout_.groups;
  }
  return pass;
}

void RowScheduler::Continue(int64_t row, int64_t token) {
  rows_[row].state = State::kReady;
  rows_[row].token = token;
}

void RowScheduler::Free(int64_t row) {
  rows_[row].state = State::kFree;
  ++finished_;
}

int64_t RowScheduler::ChunkOf(int64_t shard, int64_t number) const {
  if (number >= layout_.each) return 0;
  const auto unread = std::ssize(rows_[shard * layout_.each + number].unread);
  return unread <= chunk_ ? unread : kernels::CeilDiv(unread, kernels::CeilDiv(unread, chunk_));
}

std::optional<ModelPass> RowScheduler::ReadPrompts() {
  // Padding is as costly as tokens. It may add a quarter to them, and this many for each shard,
  // which cost less than another pass.
  constexpr int64_t kFreePadding = 8;
  std::vector<int64_t> first(layout_.shards);
  int64_t busy_shards = 0;
  for (int64_t shard = 0; shard < layout_.shards; ++shard) {
    while (first[shard] < layout_.each && ChunkOf(shard, first[shard]) == 0) ++first[shard];
    if (first[shard] < layout_.each) ++busy_shards;
  }
  if (busy_shards == 0) return std::nullopt;

  int64_t count = 0, width = 0, tokens = 0;
  for (int64_t tried = 1; tried <= layout_.each; ++tried) {
    const int64_t tokens_before = tokens;
    for (int64_t shard = 0; shard < layout_.shards; ++shard) {
      const int64_t chunk = ChunkOf(shard, first[shard] + tried - 1);
      width = std::max(width, chunk);
      tokens += chunk;
    }
    const int64_t size = tried * width;
    if (tried > 1 && (size > chunk_ || size - kFreePadding > tokens * 5 / (4 * busy_shards))) break;
    if (tokens > tokens_before) count = tried;
  }
  for (int64_t& number : first) number = std::min(number, layout_.each - count);
  return Take(first, count, std::nullopt);
}

std::optional<ModelPass> RowScheduler::Step(int64_t group) {
  const int64_t first = layout_.FirstOf(group), count = layout_.FirstOf(group + 1) - first;
  bool any_ready = false;
  for (int64_t shard = 0; shard < layout_.shards; ++shard) {
    for (const Row& row : std::span(rows_).subspan(shard * layout_.each + first, count)) {
      if (row.state == State::kWaiting) return std::nullopt;
      any_ready |= row.state == State::kReady;
    }
  }
  if (!any_ready) return std::nullopt;
  return Take(std::vector(layout_.shards, first), count, group);
}

ModelPass RowScheduler::Take(const std::vector<int64_t>& first, int64_t count,
                             std::optional<int64_t> group) {
  std::vector<CacheRow> places;
  std::vector<std::span<const int64_t>> tokens;
  std::vector<ModelPass::Answer> answers;
  int64_t width = 1;
  for (int64_t shard = 0; shard < layout_.shards; ++shard) {
    for (int64_t number = first[shard]; number < first[shard] + count; ++number) {
      const int64_t index = shard * layout_.each + number;
      Row& row = rows_[index];
      std::span<const int64_t> own;
      if (row.state == State::kReading) {
        own = row.unread.first(ChunkOf(shard, number));
        row.unread = row.unread.subspan(own.size());
      } else if (group && row.state == State::kReady) {
        own = {&row.token, 1};
      }
      if (!own.empty() && row.unread.empty()) {
        row.state = State::kWaiting;
        answers.push_back({std::ssize(places), index, row.prompt});
      }
      width = std::max<int64_t>(width, std::ssize(own));
      places.push_back({index, std::ssize(own)});
      tokens.push_back(own);
    }
  }
  return {{cache_, width, std::move(places)}, std::move(tokens), group, std::move(answers)};
}

}  // namespace weft::internal
